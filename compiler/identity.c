#include <llvm/Config/llvm-config.h>

#include "compiler/variant.h"
#include "sources_digest.h"

Digest compiler_identity(void) {
    return digest_of(bytes_of_text(SOURCES_DIGEST " LLVM " LLVM_VERSION_STRING));
}
