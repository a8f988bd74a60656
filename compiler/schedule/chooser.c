#include "compiler/schedule/chooser.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

enum { NARROW_RANGE = 8 };

// What leaving the guess is expected to cost at least, and with each doubling of a number.
static const double CHANGE_COST = 0.1;

typedef LIST(int64_t) Numbers;

int choose_machine(Chooser *chooser, int own, int count) {
    chooser->machines = count;
    return chooser->machine ? chooser->machine - 1 : own;
}

void chooser_enter_stage(Chooser *chooser, int number) {
    chooser->stage = number < 0 ? NULL : arena_format(chooser->arena, "%d.", number);
}

static void refuse(Chooser *chooser, const char *reason) {
    chooser->refusal = chooser->refusal ? chooser->refusal : reason;
}

void chooser_refuse(Chooser *chooser, const char *reason) {
    FOR_EACH (decision, chooser->decisions) {
        if (!decision->guessed) {
            refuse(chooser, reason);
        }
    }
}

static const char *full_name(const Chooser *chooser, const char *name) {
    return chooser->stage ? arena_format(chooser->arena, "%s%s", chooser->stage, name) : name;
}

static void refuse_value(Chooser *chooser, const char *name, const char *value, Options options) {
    const char *valid = "";
    FOR_EACH (option, options) {
        valid = arena_format(chooser->arena, "%s%s%s", valid, *valid ? ", " : "", option->value);
    }
    refuse(chooser,
           arena_format(chooser->arena, "%s cannot be %s; it can be %s", name, value, valid));
}

static int decide(Chooser *chooser, const char *name, int guess, Options options) {
    const char *given = settings_find(&chooser->given, name);
    int taken = given ? 0 : guess;
    while (given && taken < options.count && strcmp(options.items[taken].value, given) != 0) {
        taken++;
    }
    if (taken == options.count) {
        refuse_value(chooser, name, given, options);
        taken = guess;
    }
    Decision decision = {{name, options.items[taken].value}, taken == guess};
    double least = options.items[guess].cost;
    for (int i = 0; i < options.count; i++) {
        Option other = options.items[i];
        double slowdown = least > 0 && other.cost > 0 ? log(other.cost / least) : CHANGE_COST;
        other.cost = CHANGE_COST + fmax(slowdown, 0);
        if (i != taken) {
            PUSH(chooser->arena, &decision.others, other);
        }
    }
    PUSH(chooser->arena, &chooser->decisions, decision);
    return taken;
}

int choose_option(Chooser *chooser, const char *name, int guess, Options options) {
    return decide(chooser, full_name(chooser, name), guess, options);
}

void choose_kind(Chooser *chooser, const char *kind) {
    choose_option(chooser, "kind", 0, (Options){&(Option){kind}, 1});
}

bool choose_flag(Chooser *chooser, const char *name, bool guess) {
    return choose_option(chooser, name, guess, (Options){(Option[]){{"no"}, {"yes"}}, 2});
}

int64_t choose_among(Chooser *chooser, const char *name, int64_t guess, const int64_t *values,
                     int count) {
    Numbers distinct = {0};
    Options options = {0};
    for (int i = 0; i == 0 || i <= count; i++) {
        int64_t value = i ? values[i - 1] : guess;
        bool is_new = true;
        FOR_EACH (earlier, distinct) {
            is_new &= *earlier != value;
        }
        if (is_new) {
            double doublings = fabs(log2(fmax((double)value, 0.5) / fmax((double)guess, 0.5)));
            PUSH(chooser->arena, &distinct, value);
            PUSH(chooser->arena, &options,
                 (Option){arena_format(chooser->arena, "%" PRId64, value),
                          exp(CHANGE_COST * doublings)});
        }
    }
    name = full_name(chooser, name);
    if (options.count == 1 && !settings_find(&chooser->given, name)) {
        return guess;
    }
    return distinct.items[decide(chooser, name, 0, options)];
}

int64_t choose_power_of_two(Chooser *chooser, const char *name, int64_t guess, int64_t least,
                            int64_t most) {
    Numbers values = {0};
    for (int64_t value = 1; value <= most; value *= 2) {
        if (value >= least) {
            PUSH(chooser->arena, &values, value);
        }
    }
    return choose_among(chooser, name, guess, values.items, values.count);
}

int64_t choose_divisor(Chooser *chooser, const char *name, int64_t guess, int64_t multiple,
                       int64_t least, int64_t most) {
    Numbers values = {0};
    for (int64_t value = least; value <= smaller(most, multiple); value++) {
        if (multiple % value == 0) {
            PUSH(chooser->arena, &values, value);
        }
    }
    return choose_among(chooser, name, guess, values.items, values.count);
}

int64_t choose_in_range(Chooser *chooser, const char *name, int64_t guess, int64_t least,
                        int64_t most, const int64_t *values, int count) {
    const char *given = settings_find(&chooser->given, full_name(chooser, name));
    Numbers valid = {0};
    for (int i = 0; i < count + (given != NULL); i++) {
        int64_t value = i < count ? values[i] : strtoll(given, NULL, 10);
        if (value >= least && value <= most) {
            PUSH(chooser->arena, &valid, value);
        }
    }
    return choose_among(chooser, name, guess, valid.items, valid.count);
}

int64_t choose_number(Chooser *chooser, const char *name, int64_t guess, int64_t least,
                      int64_t most) {
    Numbers values = {0};
    if (most - least < NARROW_RANGE) {
        for (int64_t value = least; value <= most; value++) {
            PUSH(chooser->arena, &values, value);
        }
        return choose_among(chooser, name, guess, values.items, values.count);
    }
    int64_t near = smaller(guess, INT32_MAX);
    int64_t wanted[] = {ceil_divide(near, 2), near * 2, ceil_divide(near, 4), near * 4};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        wanted[i] = smaller(larger(wanted[i], least), most);
    }
    return choose_in_range(chooser, name, guess, least, most, wanted, COUNT_OF(wanted));
}

Settings decisions_record(Arena *arena, const Decisions *decisions, bool with_guesses) {
    Settings record = {0};
    FOR_EACH (decision, *decisions) {
        if (with_guesses || !decision->guessed) {
            PUSH(arena, &record, decision->taken);
        }
    }
    return record;
}
