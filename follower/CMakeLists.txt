croft_library(croft_follower SOURCES *.c USES croft_runner croft_tester)
