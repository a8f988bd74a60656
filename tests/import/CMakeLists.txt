croft_test(import_sources SOURCES test_sources.c USES croft_compiler)
