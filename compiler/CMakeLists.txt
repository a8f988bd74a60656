croft_library(croft_compiler
  SOURCES compiler.c graph/*.c import/*.c import/*/*.c reference/*.c passes/*.c plan/*.c
          schedule/*.c loop/*.c spirv/*.c
  USES croft_base croft_formats)
