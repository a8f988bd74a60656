#include "tester/search.h"

#include <math.h>

#include "artifacts/tuning.h"
#include "base/integer.h"
#include "base/stopwatch.h"
#include "tester/pairs.h"
#include "tester/timings.h"
#include "tester/trial.h"

// An executable gets this many alternatives, times its share of the model's time.
enum { ALTERNATIVES_IN_ALL = 400, MOST_ALTERNATIVES = 64, CONTENDER_PAIRS = 5 };

// The share of the time that is spent when each phase ends.
static const double PHASE_ENDS[TUNING_PHASES] = {0.25, 0.85, 1};
// The share of what is left that goes to first timings, before the best are timed again.
static const double SCREENING_SHARE = 0.6;

typedef struct {
    Job *job;
    TrialBench bench;
    int phase, part, sharers, again;
    double started, end;
    Trial general;     // with the cost model's choices
    Trial base;        // what alternatives are timed against: the same, with the passes' best
    TrialSample usual; // the last of `base`
    Tunable passes;
    LIST(Tunable) kernels;
    json_t *outcome; // of the last phase
} Search;

static void Search_release(Search *search) {
    Trial_release(&search->base);
    Trial_release(&search->general);
    Json_release(&search->outcome);
}

typedef struct {
    Tunable *tunable;
    const char *schedule;
} Candidate;

typedef LIST(Candidate) Candidates;
typedef LIST(Tunable *) Tunables;

static Tunables tunables_of_phase(Search *search) {
    Tunables tunables = {0};
    if (search->phase != TUNING_KERNELS) {
        PUSH(&search->job->arena, &tunables, &search->passes);
    }
    FOR_EACH (kernel, search->kernels) {
        PUSH(&search->job->arena, &tunables, kernel);
    }
    return tunables;
}

// For the progress bar, so contenders count too.
static double saved_share(Search *search) {
    double saved_ms = 0;
    Tunables tunables = search->phase == TUNING_VERDICT ? (Tunables){0} : tunables_of_phase(search);
    FOR_EACH (tunable, tunables) {
        const Timing *contender = tunable_contender(*tunable);
        Timing best = tunable_best(*tunable, &search->job->arena);
        best = contender && !best.schedule[0] ? *contender : best;
        saved_ms += best.default_ms - best.ms;
    }
    return search->usual.ms > 0 ? saved_ms / search->usual.ms : 0;
}

// Hands in `list` under `key`, with the run's report. `reply` may be NULL.
static Status tell_farm(Search *search, const char *key, json_t *list, Message *reply,
                        Error *error) {
    SCOPED(Message) ignored = {0};
    const char *target = search->bench.target;
    json_t *report = json_pack("{s:s, s:f, s:f, s:O*}", "target", target, "seconds",
                               stopwatch_seconds() - search->started, "saved_share",
                               saved_share(search), "outcome", search->outcome);
    return job_post(search->job, "timings",
                    json_pack("{s:s, s:o, s:O}", "target", target, "report", report, key, list),
                    reply ? reply : &ignored, error);
}

static Status ask_known(Search *search, Tunable *tunables, int count, Error *error) {
    SCOPED(Json) keys = json_array();
    for (int i = 0; i < count; i++) {
        json_array_append_new(keys, json_of_digest(&tunables[i].key));
    }
    SCOPED(Message) reply = {0};
    TRY(tell_farm(search, "keys", keys, &reply, error));
    for (int i = 0; i < count; i++) {
        json_t *known = json_array_get(json_object_get(reply.json, "known"), (size_t)i);
        TRY(tunable_read_known(&tunables[i], known, search->again, &search->job->arena, error));
    }
    return STATUS_OK;
}

static Status find_kernels(Search *search, const Trial *trial, const TrialSample *sample,
                           Error *error) {
    double total_ms = sample_own_ms(sample, &(TrialSample){0});
    search->kernels.count = 0;
    FOR_EACH (executable, trial->plan.executables) {
        double ms = sample_kernel_ms(sample, &executable->digest);
        PUSH(&search->job->arena, &search->kernels,
             (Tunable){executable->digest, executable->name, .share = ms > 0 ? ms / total_ms : 0});
    }
    TRY(ask_known(search, search->kernels.items, search->kernels.count, error));
    // In a function that has been tuned itself, a larger share is only noise.
    FOR_EACH (kernel, search->kernels) {
        kernel->is_settled |= search->passes.is_settled && kernel->winner.schedule;
    }
    return STATUS_OK;
}

// Those of `base`.
static RecipeSchedules base_schedules(Search *search) {
    RecipeSchedules schedules = {0};
    if (search->phase != TUNING_PASSES) {
        const char *record = tunable_best(&search->passes, &search->job->arena).schedule;
        if (record[0]) {
            PUSH(&search->job->arena, &schedules, (RecipeSchedule){search->passes.key, record});
        }
    }
    return schedules;
}

static Status build_batch(Search *search, Candidates batch, Trial *trial, Error *error) {
    RecipeSchedules schedules = base_schedules(search);
    FOR_EACH (candidate, batch) {
        PUSH(&search->job->arena, &schedules,
             (RecipeSchedule){candidate->tunable->key, candidate->schedule});
    }
    return trial_build(&search->bench, schedules, trial, error);
}

static Candidates best_of_kernels(Search *search) {
    Candidates best = {0};
    FOR_EACH (kernel, search->kernels) {
        const char *schedule = tunable_best(kernel, &search->job->arena).schedule;
        if (schedule[0]) {
            PUSH(&search->job->arena, &best, (Candidate){kernel, schedule});
        }
    }
    return best;
}

// A kernel whose winner no longer applies, as after a change of compiler, is open again.
static Status drop_stale_winners(Search *search, Error *error) {
    Candidates best = best_of_kernels(search);
    SCOPED(Trial) trial = {0};
    TRY(build_batch(search, best, &trial, error));
    SCOPED(Json) timings = json_array();
    FOR_EACH (candidate, best) {
        Tunable *tunable = candidate->tunable;
        if (!trial_took(&trial, &tunable->key)) {
            tunable->is_settled = false;
            tunable->winner = (Timing){0};
            json_array_append_new(timings,
                                  tunable_note(tunable, (Timing){candidate->schedule, OUTCOME_LOST},
                                               &search->job->arena));
        }
    }
    return tell_farm(search, "timings", timings, NULL, error);
}

// Runners of one kind take the alternatives by turns.
static Status list_alternatives(Search *search, Tunables tunables, Error *error) {
    Arena *arena = &search->job->arena;
    RecipeSchedules schedules = base_schedules(search);
    FOR_EACH (item, tunables) {
        const Tunable *tunable = *item;
        int64_t count = smaller((int64_t)(tunable->share * ALTERNATIVES_IN_ALL), MOST_ALTERNATIVES);
        if (count > 0 && !tunable->is_settled) {
            count =
                smaller(count + (search->again ? tunable->timings.count : 0), RECIPE_MOST_LISTED);
            PUSH(arena, &schedules, (RecipeSchedule){tunable->key, "", (int)count});
        }
    }
    SCOPED(Trial) listing = {0};
    TRY(trial_build(&search->bench, schedules, &listing, error));
    FOR_EACH (item, tunables) {
        Tunable *tunable = *item;
        TextList all = trial_alternatives(&listing, &tunable->key, arena);
        for (int i = search->part; i < all.count; i += search->sharers) {
            PUSH(arena, &tunable->own, all.items[i]);
            if (!tunable_find(tunable, all.items[i])) {
                PUSH(arena, &tunable->untried, all.items[i]);
            }
        }
    }
    return STATUS_OK;
}

// The time of a tunable in `sample`, where that is compared with `other`.
static double tunable_ms(const Tunable *tunable, const TrialSample *sample,
                         const TrialSample *other) {
    return tunable->is_passes ? sample_own_ms(sample, other)
                              : sample_kernel_ms(sample, &tunable->key);
}

// Leaves `sample` empty if the batch changes nothing.
static Status sample_batch(Search *search, Candidates batch, TrialSample *sample, Error *error) {
    SCOPED(Trial) trial = {0};
    TRY(build_batch(search, batch, &trial, error));
    return digest_equal(&trial.plan_digest, &search->base.plan_digest)
               ? STATUS_OK
               : trial_sample(&trial, RESULTS_CHECKED, sample, error);
}

static Status note_first_timings(Search *search, Candidates batch, const TrialSample *sample,
                                 Error *error) {
    TrialSample earlier = search->usual;
    bool ran = sample->kernels.count > 0;
    TRY(ran ? trial_sample(&search->base, RESULTS_IGNORED, &search->usual, error) : STATUS_OK);
    SCOPED(Json) timings = json_array();
    FOR_EACH (candidate, batch) {
        Tunable *tunable = candidate->tunable;
        Timing timing = {candidate->schedule, OUTCOME_SEEN};
        if (ran) {
            timing.ms = tunable_ms(tunable, sample, &earlier);
            timing.default_ms = fmin(tunable_ms(tunable, &earlier, sample),
                                     tunable_ms(tunable, &search->usual, sample));
        }
        json_array_append_new(timings, tunable_note(tunable, timing, &search->job->arena));
    }
    return tell_farm(search, "timings", timings, NULL, error);
}

// A batch that fails is halved until the culprit is alone, and has failed alone twice.
static Status screen(Search *search, Candidates batch, bool has_failed, Error *error) {
    TrialSample sample = {0};
    Error fault;
    if (sample_batch(search, batch, &sample, &fault) == STATUS_OK) {
        return note_first_timings(search, batch, &sample, error);
    }
    SCOPED(Json) timings = json_array();
    if (batch.count == 1 && has_failed) {
        json_array_append_new(timings, tunable_note(batch.items->tunable,
                                                    (Timing){batch.items->schedule, OUTCOME_FAILED},
                                                    &search->job->arena));
    }
    // If the fault was the farm's, this waits for the farm or fails too.
    TRY(tell_farm(search, "timings", timings, NULL, error));
    if (json_array_size(timings) > 0 || stopwatch_seconds() > search->end) {
        return STATUS_OK;
    }
    if (batch.count == 1) {
        return screen(search, batch, true, error);
    }
    int half = batch.count / 2;
    TRY(screen(search, (Candidates){batch.items, half}, false, error));
    return screen(search, (Candidates){batch.items + half, batch.count - half}, false, error);
}

// Two samples that were taken one after the other.
typedef struct {
    TrialSample before, after;
} SamplePair;

typedef LIST(SamplePair) SamplePairs;

// Takes up to `most` pairs that nothing disturbed, and no more than the least once time is up. All
// that it took are in `all`.
static Status take_pairs(Search *search, const Trial *before, const Trial *after, int most,
                         SamplePairs *calm, SamplePairs *all, Error *error) {
    Arena *arena = &search->job->arena;
    while (calm->count < most && all->count < 2 * most &&
           (all->count < LEAST_PAIRS + (calm->count < LEAST_PAIRS) ||
            stopwatch_seconds() < search->end)) {
        SamplePair turn;
        TRY(trial_sample(after, RESULTS_CHECKED, &turn.after, error));
        TRY(trial_sample(before, RESULTS_IGNORED, &turn.before, error));
        PUSH(arena, all, turn);
        if (!turn.before.disturbed && !turn.after.disturbed) {
            PUSH(arena, calm, turn);
        }
    }
    return STATUS_OK;
}

// Of the whole model, if `tunable` is NULL.
static Comparison compare(const Tunable *tunable, SamplePairs turns) {
    Pairs pairs = {0};
    FOR_EACH (turn, turns) {
        pairs_add(&pairs,
                  tunable ? tunable_ms(tunable, &turn->before, &turn->after) : turn->before.ms,
                  tunable ? tunable_ms(tunable, &turn->after, &turn->before) : turn->after.ms);
    }
    return pairs_compare(&pairs);
}

// Each passed in another batch, so if this one fails, all of them only lose.
static Status retime_in_pairs(Search *search, Candidates batch, Error *error) {
    SCOPED(Trial) trial = {0};
    SamplePairs calm = {0};
    SamplePairs all = {0};
    Error fault;
    bool ran = build_batch(search, batch, &trial, &fault) == STATUS_OK &&
               take_pairs(search, &search->base, &trial, CONTENDER_PAIRS, &calm, &all, &fault) ==
                   STATUS_OK;
    SCOPED(Json) timings = json_array();
    FOR_EACH (candidate, batch) {
        Timing timing = *tunable_find(candidate->tunable, candidate->schedule);
        timing.outcome = ran ? OUTCOME_BUSY : OUTCOME_LOST;
        if (ran && calm.count >= LEAST_PAIRS) {
            Comparison found = compare(candidate->tunable, calm);
            timing = (Timing){candidate->schedule, found.wins ? OUTCOME_WON : OUTCOME_LOST,
                              found.before_ms, found.after_ms};
        }
        json_array_append_new(timings,
                              tunable_note(candidate->tunable, timing, &search->job->arena));
    }
    return tell_farm(search, "timings", timings, NULL, error);
}

static Candidates take_untried(Search *search, Tunables tunables) {
    Candidates batch = {0};
    FOR_EACH (tunable, tunables) {
        TextList *untried = &(*tunable)->untried;
        if (untried->count > 0) {
            PUSH(&search->job->arena, &batch, (Candidate){*tunable, *untried->items});
            *untried = (TextList){untried->items + 1, untried->count - 1};
        }
    }
    return batch;
}

static Candidates find_contenders(Search *search, Tunables tunables) {
    Candidates batch = {0};
    FOR_EACH (tunable, tunables) {
        const Timing *contender = tunable_contender(*tunable);
        if (contender) {
            PUSH(&search->job->arena, &batch, (Candidate){*tunable, contender->schedule});
        }
    }
    return batch;
}

// However short the time, the best guesses are tried, and the best of them timed again in pairs.
static Status explore(Search *search, Error *error) {
    Tunables tunables = tunables_of_phase(search);
    TRY(list_alternatives(search, tunables, error));
    Candidates batch;
    do {
        double now = stopwatch_seconds();
        double pause = now + (SCREENING_SHARE * (search->end - now));
        do {
            batch = take_untried(search, tunables);
            TRY(batch.count ? screen(search, batch, false, error) : STATUS_OK);
        } while (batch.count && stopwatch_seconds() < pause);
        Candidates best;
        do {
            best = find_contenders(search, tunables);
            TRY(best.count ? retime_in_pairs(search, best, error) : STATUS_OK);
        } while (best.count && stopwatch_seconds() < search->end);
    } while (batch.count && stopwatch_seconds() < search->end);
    return STATUS_OK;
}

// What ran is settled: with its best if that was `kept`, and otherwise with what it had.
static void settle(Search *search, bool kept, json_t *winners) {
    Tunables tunables = tunables_of_phase(search);
    FOR_EACH (item, tunables) {
        const Tunable *tunable = *item;
        Timing old = tunable->winner.schedule ? tunable->winner : (Timing){""};
        if (!tunable->is_settled && tunable->share > 0) {
            Timing winner = kept ? tunable_best(tunable, &search->job->arena) : old;
            json_array_append_new(winners, tunable_winner_json(tunable, winner));
        }
    }
}

static void count_outcomes(Search *search, int *reused, bool *was_busy) {
    Tunables tunables = tunables_of_phase(search);
    FOR_EACH (tunable, tunables) {
        FOR_EACH (timing, (*tunable)->timings) {
            *reused += timing->is_earlier;
            *was_busy |= timing->outcome == OUTCOME_BUSY;
        }
    }
}

// Times the model with all that is best against the general one. `first` is a sample of that.
static Status judge(Search *search, const TrialSample *first, Error *error) {
    SCOPED(Trial) tuned = {0};
    TRY(build_batch(search, best_of_kernels(search), &tuned, error));
    SamplePairs calm = {0};
    SamplePairs all = {0};
    Error fault;
    bool ran =
        !digest_equal(&tuned.plan_digest, &search->general.plan_digest) &&
        take_pairs(search, &search->general, &tuned, MOST_PAIRS, &calm, &all, &fault) == STATUS_OK;
    bool was_busy = ran && calm.count < LEAST_PAIRS;
    Comparison found = ran ? compare(NULL, was_busy ? all : calm) : (Comparison){first->ms};
    bool is_new = !digest_equal(&tuned.plan_digest, &search->bench.given_plan);
    bool kept = ran && (!is_new || (found.wins && !was_busy));
    int reused = 0;
    count_outcomes(search, &reused, &was_busy);
    search->outcome =
        json_pack("{s:s, s:f, s:f, s:b, s:b, s:i}", "target", search->bench.target, "before_ms",
                  found.before_ms, "after_ms", kept ? found.after_ms : found.before_ms, "changed",
                  kept && is_new, "busy", was_busy, "reused", reused);
    SCOPED(Json) winners = json_array();
    settle(search, kept, winners);
    if (!kept && !digest_equal(&search->base.plan_digest, &search->general.plan_digest)) {
        TRY(find_kernels(search, &search->general, first, error));
        settle(search, false, winners);
    }
    return tell_farm(search, "winners", winners, NULL, error);
}

static Status read_order(Search *search, json_t *fields, Error *error) {
    double seconds = 0;
    double spent = 0;
    TRY(json_read(fields, "the farm's job", error, "{s:i, s:i, s:i, s:F, s:{s:F, s:b}}", "phase",
                  &search->phase, "part", &search->part, "sharers", &search->sharers,
                  "spent_seconds", &spent, "tuning", "seconds", &seconds, "again", &search->again));
    if (search->phase < 0 || search->phase >= TUNING_PHASES || search->part < 0 ||
        search->part >= search->sharers) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "this runner's croft is too old for the farm's tuning: upgrade it");
    }
    search->end = search->started + (PHASE_ENDS[search->phase] * seconds) - spent;
    return STATUS_OK;
}

Status search_run(Job *job, json_t *fields, Error *error) {
    SCOPED(Search) search = {job, {job}, .started = stopwatch_seconds()};
    TRY(read_order(&search, fields, error));
    TRY(trial_bench_open(&search.bench, error));
    TRY(trial_build(&search.bench, (RecipeSchedules){0}, &search.general, error));
    search.passes = (Tunable){search.general.passes, "passes", true, 1};
    TRY(ask_known(&search, &search.passes, 1, error));
    if (search.phase == TUNING_PASSES && search.passes.is_settled) {
        return STATUS_OK;
    }
    TrialSample first;
    TRY(trial_sample(&search.general, RESULTS_KEPT, &first, error));
    TRY(trial_build(&search.bench, base_schedules(&search), &search.base, error));
    search.usual = first;
    // The first sample is of one call, which tells little of a small model.
    if (search.bench.calls > 1 ||
        !digest_equal(&search.base.plan_digest, &search.general.plan_digest)) {
        TRY(trial_sample(&search.base, RESULTS_IGNORED, &search.usual, error));
    }
    if (search.phase != TUNING_PASSES) {
        TRY(find_kernels(&search, &search.base, &search.usual, error));
        TRY(drop_stale_winners(&search, error));
    }
    return search.phase == TUNING_VERDICT ? judge(&search, &first, error) : explore(&search, error);
}
