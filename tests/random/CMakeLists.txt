# `build/tests/test_random --help` tells how to run more graphs, or look into one.
croft_test(random SOURCES test_random.c generator.c elementwise.c layouts.c folds.c control.c networks.c
                          case_folder.c donation.c draw.c
           USES croft_variant remote_device)
add_test(NAME random_schedules COMMAND test_random --draw WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
