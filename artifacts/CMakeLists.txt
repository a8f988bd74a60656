# The formats that the compiler writes, apart from the store and the network.
croft_library(croft_formats SOURCES target*.c plan*.c USES croft_base)

# What travels between a farm, its workers and its devices.
croft_library(croft_client SOURCES answer.c batch*.c chunk.c client.c http.c json.c manifest.c
              message.c recipe.c reference.c sample.c signing.c url.c web.c
              USES croft_formats PACKAGES libzstd)
croft_lazy_package(croft_client libcurl)

# What a farm keeps.
croft_library(croft_store SOURCES backup.c bucket.c chunk_store.c database.c reserve.c
              signing_key.c store.c USES croft_client croft_schema PACKAGES sqlite3)
