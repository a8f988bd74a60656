// How planning code makes a decision. Each call names the decision, and gives the cost model's
// guess and the other values that are valid after the decisions before it. It returns what the
// given record says, or else the guess. So the same code chooses a schedule, replays and checks a
// stored one, and lists the alternatives.
//
// Every value must give right results. The guess is always valid. Which decisions there are, and
// their other values, must not depend on the machine model that makes the guesses.
#pragma once

#include "compiler/schedule/settings.h"

typedef struct {
    const char *value; // lower-case letters, digits and "_./"
    double cost;       // in any unit; 0 if the cost model cannot tell
} Option;

typedef LIST(Option) Options;

typedef struct {
    Setting taken;
    bool guessed;
    // The values to try instead. Here a cost is the logarithm of the slowdown that is expected.
    Options others;
} Decision;

typedef LIST(Decision) Decisions;

// Start it with only an arena, to have every guess.
typedef struct {
    Arena *arena;
    Settings given;
    int machine;  // if not 0, one more than the row of the machine model that is to guess
    int machines; // how many rows there are to ask

    const char *stage; // NULL, or what the names of its decisions start with
    Decisions decisions;
    const char *refusal; // the first reason why `given` does not apply, or NULL
} Chooser;

// Which of a back end's `count` machine models makes the guesses. `own` is the target's.
int choose_machine(Chooser *chooser, int own, int count);
// Later decisions belong to this stage of several, or with -1 to the whole executable.
void chooser_enter_stage(Chooser *chooser, int number);
// For values that turn out not to go together. The guesses are never refused.
void chooser_refuse(Chooser *chooser, const char *reason);

// Returns the number of an option. `guess` is one too.
int choose_option(Chooser *chooser, const char *name, int guess, Options options);
// Records the name of a schedule that has no rival.
void choose_kind(Chooser *chooser, const char *kind);
bool choose_flag(Chooser *chooser, const char *name, bool guess);

// These record nothing where only the guess is valid.
int64_t choose_among(Chooser *chooser, const char *name, int64_t guess, const int64_t *values,
                     int count);
int64_t choose_power_of_two(Chooser *chooser, const char *name, int64_t guess, int64_t least,
                            int64_t most);
int64_t choose_divisor(Chooser *chooser, const char *name, int64_t guess, int64_t multiple,
                       int64_t least, int64_t most);
// Any in the range is valid. Of a wide range, a few multiples of the guess are worth trying.
int64_t choose_number(Chooser *chooser, const char *name, int64_t guess, int64_t least,
                      int64_t most);
// The same, where the caller knows which values are worth trying.
int64_t choose_in_range(Chooser *chooser, const char *name, int64_t guess, int64_t least,
                        int64_t most, const int64_t *values, int count);

// All that was decided, or only what the cost model would not have.
Settings decisions_record(Arena *arena, const Decisions *decisions, bool with_guesses);
