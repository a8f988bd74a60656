#include "runner/cpu/elf.h"

#include <elf.h>
#include <string.h>
#include <sys/mman.h>

#include "base/integer.h"
#include "runner/cpu/processor.h"
#include "runner/cpu/relocation.h"

enum { MAX_SECTIONS = 256, MAX_ALIGNMENT = 4096, MAX_IMAGE_BYTES = 1 << 30, NOT_LOADED = -1 };

// The object may be misaligned, so its records are copied out.
typedef struct {
    Bytes object;
    int section_count;
    Elf64_Shdr sections[MAX_SECTIONS];
    int64_t places[MAX_SECTIONS]; // offsets in the image
    const Elf64_Shdr *symbols;
    const Elf64_Shdr *names;
    Error *error;
} Linker;

static Status refuse(const Linker *linker, const char *fault) {
    return FAIL(linker->error, STATUS_INVALID, "cannot load the kernel: %s", fault);
}

static bool is_inside(uint64_t offset, uint64_t bytes, uint64_t total) {
    return offset <= total && bytes <= total - offset;
}

static Status read_sections(Linker *linker) {
    Elf64_Ehdr header = {0};
    if (linker->object.size >= sizeof header) {
        memcpy(&header, linker->object.data, sizeof header);
    }
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_type != ET_REL || header.e_machine != PROCESSOR_ELF_MACHINE) {
        return refuse(linker, "it is not an ELF object for this processor");
    }
    size_t table_bytes = header.e_shnum * sizeof(Elf64_Shdr);
    if (header.e_shentsize != sizeof(Elf64_Shdr) || header.e_shnum > MAX_SECTIONS ||
        !is_inside(header.e_shoff, table_bytes, linker->object.size)) {
        return refuse(linker, "its table of sections is malformed");
    }
    memcpy(linker->sections, linker->object.data + header.e_shoff, table_bytes);
    linker->section_count = header.e_shnum;
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *section = &linker->sections[i];
        if ((section->sh_flags & SHF_WRITE) && section->sh_size) {
            return refuse(linker, "it has writable data");
        }
        if (!is_inside(section->sh_offset, section->sh_size, linker->object.size)) {
            return refuse(linker, "a section is cut short");
        }
        if (section->sh_type == SHT_SYMTAB && section->sh_link < header.e_shnum) {
            linker->symbols = section;
            linker->names = &linker->sections[section->sh_link];
        }
    }
    return STATUS_OK;
}

static Status place_sections(Linker *linker, size_t *image_bytes) {
    // Clang's UBSan reads the bytes before a function that is called through a pointer.
    int64_t end = 64;
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *section = &linker->sections[i];
        linker->places[i] = NOT_LOADED;
        if (section->sh_type != SHT_PROGBITS || !(section->sh_flags & SHF_ALLOC)) {
            continue;
        }
        if (section->sh_addralign > MAX_ALIGNMENT ||
            section->sh_size > MAX_IMAGE_BYTES - (size_t)end) {
            return refuse(linker, "a section is too large, or too strictly aligned");
        }
        linker->places[i] = round_up(end, larger((int64_t)section->sh_addralign, 1));
        end = linker->places[i] + (int64_t)section->sh_size;
        if (end > MAX_IMAGE_BYTES) {
            return refuse(linker, "it is too large");
        }
    }
    *image_bytes = (size_t)end;
    return STATUS_OK;
}

static bool read_record(const Linker *linker, const Elf64_Shdr *table, size_t index, void *record,
                        size_t record_bytes) {
    if (!table || index >= table->sh_size / record_bytes) {
        return false;
    }
    memcpy(record, linker->object.data + table->sh_offset + (index * record_bytes), record_bytes);
    return true;
}

// Empty if the name is not in the table of names.
static const char *symbol_name(const Linker *linker, const Elf64_Sym *symbol) {
    const Elf64_Shdr *names = linker->names;
    if (symbol->st_name >= names->sh_size) {
        return "";
    }
    const char *name = (const char *)linker->object.data + names->sh_offset + symbol->st_name;
    return memchr(name, 0, names->sh_size - symbol->st_name) ? name : "";
}

static Status place_of_symbol(const Linker *linker, const Elf64_Sym *symbol, int64_t *place) {
    int section = symbol->st_shndx;
    if (section >= linker->section_count || linker->places[section] == NOT_LOADED ||
        symbol->st_value > linker->sections[section].sh_size) {
        return FAIL(linker->error, STATUS_INVALID,
                    "cannot load the kernel: it does not define the symbol '%.80s'",
                    symbol_name(linker, symbol));
    }
    *place = linker->places[section] + (int64_t)symbol->st_value;
    return STATUS_OK;
}

static Status relocate(const Linker *linker, const Elf64_Rela *relocation, uint32_t section,
                       uint8_t *image) {
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
    const Relocation *rule = relocation_find(PROCESSOR_ELF_MACHINE, type);
    if (!rule) {
        return FAIL(linker->error, STATUS_INVALID,
                    "cannot load the kernel: it has a relocation of type %u", type);
    }
    Elf64_Sym symbol;
    if (!read_record(linker, linker->symbols, ELF64_R_SYM(relocation->r_info), &symbol,
                     sizeof symbol) ||
        !is_inside(relocation->r_offset, RELOCATED_BYTES, linker->sections[section].sh_size)) {
        return refuse(linker, "a relocation is malformed");
    }
    int64_t target = 0;
    TRY(place_of_symbol(linker, &symbol, &target));
    int64_t place = linker->places[section] + (int64_t)relocation->r_offset;
    int32_t reached = 0;
    if (__builtin_add_overflow(target, relocation->r_addend, &reached) ||
        !relocation_apply(rule, image, place, reached)) {
        return refuse(linker, "a relocation is out of reach");
    }
    return STATUS_OK;
}

static Status fill_image(const Linker *linker, uint8_t *image) {
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *section = &linker->sections[i];
        if (linker->places[i] != NOT_LOADED) {
            memcpy(image + linker->places[i], linker->object.data + section->sh_offset,
                   section->sh_size);
        }
    }
    for (int i = 0; i < linker->section_count; i++) {
        const Elf64_Shdr *table = &linker->sections[i];
        if (table->sh_type != SHT_RELA || table->sh_info >= (uint32_t)linker->section_count ||
            linker->places[table->sh_info] == NOT_LOADED) {
            continue;
        }
        Elf64_Rela relocation;
        for (size_t k = 0; read_record(linker, table, k, &relocation, sizeof relocation); k++) {
            TRY(relocate(linker, &relocation, table->sh_info, image));
        }
    }
    return STATUS_OK;
}

static Status find_entry(const Linker *linker, int64_t *entry) {
    Elf64_Sym symbol;
    for (size_t i = 0; read_record(linker, linker->symbols, i, &symbol, sizeof symbol); i++) {
        if (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL &&
            strcmp(symbol_name(linker, &symbol), KERNEL_SYMBOL) == 0) {
            return place_of_symbol(linker, &symbol, entry);
        }
    }
    return refuse(linker, "it has no symbol '" KERNEL_SYMBOL "'");
}

Status elf_kernel_load(Bytes object, ElfKernel *kernel, Error *error) {
    Linker linker = {.object = object, .error = error};
    SCOPED(ElfKernel) loaded = {0};
    int64_t entry = 0;
    TRY(read_sections(&linker));
    TRY(place_sections(&linker, &loaded.image_bytes));
    TRY(find_entry(&linker, &entry));
    void *image = mmap(NULL, loaded.image_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (image == MAP_FAILED) {
        return error_from_errno(error, "cannot load the kernel");
    }
    loaded.image = image;
    TRY(fill_image(&linker, image));
    __builtin___clear_cache(image, (char *)image + loaded.image_bytes);
    if (mprotect(image, loaded.image_bytes, PROT_READ | PROT_EXEC) != 0) {
        return error_from_errno(error, "cannot make the kernel executable");
    }
    loaded.function = (KernelFunction *)((uint8_t *)image + entry);
    *kernel = loaded;
    loaded.image = NULL;
    return STATUS_OK;
}

void ElfKernel_release(ElfKernel *kernel) {
    if (kernel->image) {
        munmap(kernel->image, kernel->image_bytes);
    }
    *kernel = (ElfKernel){0};
}
