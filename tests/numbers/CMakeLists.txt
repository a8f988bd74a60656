croft_test(operations SOURCES test_operations.c rig.c USES croft_variant remote_device)
croft_test(math SOURCES test_math.c rig.c USES croft_variant remote_device)
