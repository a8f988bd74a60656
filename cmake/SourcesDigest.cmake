# cmake -DROOT=folder -DLIST=file -DOUTPUT=header -P SourcesDigest.cmake
# Defines SOURCES_DIGEST from the names and contents of the files in LIST, which are under ROOT.
file(READ ${LIST} sources)
set(summary "")
foreach(source ${sources})
  file(SHA256 ${source} digest)
  file(RELATIVE_PATH name ${ROOT} ${source})
  string(APPEND summary "${digest} ${name}\n")
endforeach()
string(SHA256 digest "${summary}")
file(WRITE ${OUTPUT} "#define SOURCES_DIGEST \"${digest}\"\n")
