// A plugin for qemu 7.2, for arm_counts.py. When the program ends, it writes a line for each block
// of code that ran: how often, its address, and its instructions. The program has one thread.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian has no qemu-plugin.h.
typedef struct TranslatedBlock TranslatedBlock;
typedef struct GuestInstruction GuestInstruction;
enum { INLINE_ADD = 0 };
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, TranslatedBlock *));
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *context);
void qemu_plugin_register_vcpu_tb_exec_inline(TranslatedBlock *, int op, void *counter, uint64_t);
size_t qemu_plugin_tb_n_insns(const TranslatedBlock *);
uint64_t qemu_plugin_tb_vaddr(const TranslatedBlock *);
GuestInstruction *qemu_plugin_tb_get_insn(const TranslatedBlock *, size_t number);
const void *qemu_plugin_insn_data(const GuestInstruction *);
// NOLINTNEXTLINE(misc-use-internal-linkage): qemu looks it up
int qemu_plugin_install(uint64_t id, const void *facts, int count, char **arguments);
extern const int qemu_plugin_version;

const int qemu_plugin_version = 1; // NOLINT(readability-identifier-naming): qemu looks it up

typedef struct Block {
    struct Block *next;
    uint64_t runs, address;
    size_t length;
    uint32_t words[];
} Block;

// qemu passes no context with a block.
static Block *blocks; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static void note_block(uint64_t id, TranslatedBlock *translated) {
    (void)id;
    size_t length = qemu_plugin_tb_n_insns(translated);
    Block *block = malloc(sizeof *block + (length * sizeof(uint32_t)));
    if (!block) {
        abort();
    }
    *block = (Block){blocks, 0, qemu_plugin_tb_vaddr(translated), length};
    for (size_t i = 0; i < length; i++) {
        memcpy(&block->words[i], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, i)),
               sizeof(uint32_t));
    }
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_inline(translated, INLINE_ADD, &block->runs, 1);
}

static void write_blocks(uint64_t id, void *file) {
    (void)id;
    for (const Block *block = blocks; block; block = block->next) {
        fprintf(file, "%" PRIx64 " %" PRIx64, block->runs, block->address);
        for (size_t i = 0; i < block->length; i++) {
            fprintf(file, " %" PRIx32, block->words[i]);
        }
        fputc('\n', file);
    }
    fclose(file);
}

// Its one argument is to=PATH.
int qemu_plugin_install(uint64_t id, const void *facts, int count, char **arguments) {
    (void)facts;
    FILE *file = count == 1 ? fopen(arguments[0] + strlen("to="), "we") : NULL;
    if (!file) {
        return 1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, note_block);
    qemu_plugin_register_atexit_cb(id, write_blocks, file);
    return 0;
}
