croft_library(croft_work SOURCES confined.c job.c sandbox.c schedules.c slots.c
              USES croft_variant croft_client PACKAGES libseccomp)

add_executable(croft-worker main.c)
target_link_libraries(croft-worker PRIVATE croft_work)
