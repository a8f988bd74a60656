#include "runner/cpu/relocation.h"

#include <elf.h>
#include <string.h>

#include "base/buffer.h"
#include "base/integer.h"

enum {
    ADRP_PAGE_BYTES = 4096, // whatever the size of the system's pages
    ADR_BITS = 21,
};

static const uint32_t ADRP_BIT = UINT32_C(1) << 31; // without it, the instruction is an ADR

typedef enum { DISTANCE, PAGE_DISTANCE, PLACE_IN_PAGE } Quantity;

struct Relocation {
    int machine;
    uint32_t type;
    Quantity quantity;
    int unit_bytes;
    int first_bit, bits; // of the field
};

static const Relocation RELOCATIONS[] = {
    {EM_X86_64, R_X86_64_PC32, DISTANCE, 1, 0, 32},
    {EM_X86_64, R_X86_64_PLT32, DISTANCE, 1, 0, 32},
    {EM_AARCH64, R_AARCH64_PREL32, DISTANCE, 1, 0, 32},
    {EM_AARCH64, R_AARCH64_CALL26, DISTANCE, 4, 0, 26},
    {EM_AARCH64, R_AARCH64_JUMP26, DISTANCE, 4, 0, 26},
    {EM_AARCH64, R_AARCH64_ADR_PREL_PG_HI21, PAGE_DISTANCE},
    {EM_AARCH64, R_AARCH64_ADD_ABS_LO12_NC, PLACE_IN_PAGE, 1, 10, 12},
    {EM_AARCH64, R_AARCH64_LDST8_ABS_LO12_NC, PLACE_IN_PAGE, 1, 10, 12},
    {EM_AARCH64, R_AARCH64_LDST16_ABS_LO12_NC, PLACE_IN_PAGE, 2, 10, 12},
    {EM_AARCH64, R_AARCH64_LDST32_ABS_LO12_NC, PLACE_IN_PAGE, 4, 10, 12},
    {EM_AARCH64, R_AARCH64_LDST64_ABS_LO12_NC, PLACE_IN_PAGE, 8, 10, 12},
    {EM_AARCH64, R_AARCH64_LDST128_ABS_LO12_NC, PLACE_IN_PAGE, 16, 10, 12},
};

const Relocation *relocation_find(int machine, uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(RELOCATIONS); i++) {
        if (RELOCATIONS[i].machine == machine && RELOCATIONS[i].type == type) {
            return &RELOCATIONS[i];
        }
    }
    return NULL;
}

static bool fits_signed(int64_t value, int bits) {
    return value >= -(INT64_C(1) << (bits - 1)) && value < INT64_C(1) << (bits - 1);
}

static uint32_t with_field(uint32_t word, int first_bit, int bits, int64_t value) {
    uint32_t mask = UINT32_MAX >> (32 - bits) << first_bit;
    return (word & ~mask) | ((uint32_t)value << first_bit & mask);
}

// On a Cortex-A53, an ADRP in the last two words of a page can send a later load to a wrong address
// (erratum 843419). An ADR of the same page does not, and reaches a megabyte.
static bool point_at_page(uint32_t *word, int64_t place, int64_t target) {
    int64_t page = floor_divide(target, ADRP_PAGE_BYTES);
    int64_t distance = (page * ADRP_PAGE_BYTES) - place;
    if (fits_signed(distance, ADR_BITS)) {
        *word &= ~ADRP_BIT;
    } else {
        distance = page - (place / ADRP_PAGE_BYTES);
    }
    *word = with_field(with_field(*word, 29, 2, distance), 5, ADR_BITS - 2, distance >> 2);
    return fits_signed(distance, ADR_BITS);
}

bool relocation_apply(const Relocation *relocation, uint8_t *image, int64_t place, int64_t target) {
    uint32_t word = 0;
    memcpy(&word, image + place, sizeof word);
    bool holds = false;
    if (relocation->quantity == PAGE_DISTANCE) {
        holds = point_at_page(&word, place, target);
    } else {
        bool is_distance = relocation->quantity == DISTANCE;
        int64_t bytes = is_distance ? target - place : floor_modulo(target, ADRP_PAGE_BYTES);
        int64_t units = bytes / relocation->unit_bytes;
        holds = bytes % relocation->unit_bytes == 0 &&
                (!is_distance || fits_signed(units, relocation->bits));
        word = with_field(word, relocation->first_bit, relocation->bits, units);
    }
    memcpy(image + place, &word, sizeof word);
    return holds;
}
