croft_test(schedules SOURCES test_schedules.c USES croft_variant croft_runtime)
