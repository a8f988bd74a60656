// Every flag of every command. --help lists a command's flags in this order.
#pragma once

// Name, spelling, what --help calls its value (NULL if it takes none, and in brackets if it may
// be left out), and its help.
#define FLAG_ROWS(X)                                                                             \
    X(NAME, "name", "NAME", "what to call it")                                                   \
    X(WEIGHTS, "weights", "FILE", "a safetensors file, or a sharded checkpoint's index")         \
    X(DIM, "dim", "NAME=SIZE", "fix a dynamic axis of an ONNX model's inputs")                   \
    X(RANK, "rank", "INPUT=RANK", "the rank of an ONNX input that declares no shape")            \
    X(CHANNEL_BLOCK, "channel-block", "8|16|native", "for a file saved with ORT_ENABLE_ALL")     \
    X(OVERRIDE, "override", "NAME", "take an ONNX model's initializer as an input")              \
    X(REPLICAS, "replicas", "N", "how many replicas; default: as many as the model names")       \
    X(QUANTIZE, "quantize", "FORMAT", "int8 products, or weights in q8_0, q4_0 or q4_k")         \
    X(FILE, "file", "PATH", "a file to carry with the build, such as a tokenizer")               \
    X(DECLARED, "declared", NULL, "only print what the file says about itself, as JSON")         \
    X(SAMPLE, "sample", "VALUE", "an input, as for --input, that devices try the build on")      \
    X(FUNCTION, "function", "NAME", "default: main, or the only public function")                \
    X(INPUT, "input", "VALUE", "[NAME=]4xf32=1,2,3,4, [NAME=]@a.npy, or all in @a.npz")          \
    X(OUTPUT, "output", "@FILE", "write the next result to this file")                           \
    X(EXPECTED_OUTPUT, "expected_output", "VALUE", "fail unless the next result is this")        \
    X(TOLERANCE, "tolerance", "RELATIVE", "for expected floats (default for f32: 1e-4)")         \
    X(PROMPT, "prompt", "TEXT", "a language model's prompt")                                     \
    X(SYSTEM, "system", "TEXT", "the conversation's system message")                             \
    X(TOKENS, "tokens", "1,2,3", "a prompt of tokens, or @ids.npy with one in each row")         \
    X(NEW_TOKENS, "new-tokens", "N", "the most tokens to generate for each prompt")              \
    X(TEMPERATURE, "temperature", "T", "0 takes the likeliest token; above 0, tokens are drawn") \
    X(TOP_K, "top-k", "N", "draw from the likeliest N tokens; 0 for all")                        \
    X(TOP_P, "top-p", "P", "draw from the likeliest tokens whose chances add up to P")           \
    X(MIN_P, "min-p", "P", "draw no token less than P times as likely as the likeliest")         \
    X(REPETITION_PENALTY, "repetition-penalty", "X", "divide the logits of tokens so far by X")  \
    X(PRESENCE_PENALTY, "presence-penalty", "X", "subtract X from the logits of new tokens")     \
    X(FREQUENCY_PENALTY, "frequency-penalty", "X", "the same, for each time that one came")      \
    X(STOP_TOKENS, "stop-tokens", "1,2", "also end a sequence at these")                         \
    X(NO_STOP, "no-stop", NULL, "do not end a sequence at the model's stop tokens")              \
    X(CONTEXT, "context", "N", "the most tokens in a sequence (default: the model's)")           \
    X(LOGITS, "logits", "@FILE", "write the logits after the prompt, in f32")                    \
    X(SEED, "seed", "N", "make random ops and sampling draw the same numbers each time")         \
    X(INFEED, "infeed", "@FILE", "the next item of the infeed, or several stacked")              \
    X(OUTFEED, "outfeed", "@FILE", "write the outfeed's next item here, or all stacked")         \
    X(DEVICE, "device", "DEVICE", "cpu (default), vulkan, vulkan:N or reference")                \
    X(TARGET, "target", "TARGET",                                                                \
      "x86-64-v2, -v3, -v4, aarch64 or vulkan, +FEATURE...; for a file, also from-source")       \
    X(BUNDLE, "output", "BUNDLE.zip", "or -o: write a bundle, for machines with no network")     \
    X(WATCH, "watch", NULL, "keep running, and pull whenever the reference moves")               \
    X(INTERVAL, "interval", "SECONDS", "the pause between two questions, at least (default: 2)") \
    X(TRY, "try", "DIGEST", "only try this cached manifest, as a watcher does in a process")     \
    X(THREADS, "threads", "N", "default: one for each core")                                     \
    X(TRACE, "trace", NULL, "print each step as it runs")                                        \
    X(GUARD_PAGES, "guard-pages", NULL, "crash if a CPU kernel runs past a buffer's end")        \
    X(CALLS, "calls", "N", "time this many calls (default: a second's worth)")                   \
    X(MAP_WEIGHTS, "map-weights", NULL, "leave weights in their files, as run does")             \
    X(RESIDENT, "resident", NULL, "time with inputs and results staying on the device")          \
    X(PROFILE, "profile", NULL, "show the time of each executable")                              \
    X(TAG, "tag", "TAG", "move this tag to the build once it is ready")                          \
    X(LABEL, "label", "KEY=VALUE", "a label of the build")                                       \
    X(DETACH, "detach", NULL, "do not wait for the farm to compile")                             \
    X(TUNE, "tune", NULL, "tune the build, as `croft tune` does, before its tags move")          \
    X(SECONDS, "seconds", "SECONDS", "how long each kind of runner tunes (default: 60)")         \
    X(AGAIN, "again", NULL, "search further where earlier tuning has settled")                   \
    X(IMPORT, "import", "FILE", "add the winners that another farm listed as JSON")              \
    X(ON, "on", "LABEL", "only on runners with this label, and fail if there is none")           \
    X(WITHOUT, "without", "RUNNER", "leave out this runner's kind, as when it is offline")       \
    X(BASELINE, "baseline", "REF", "compare with this build (default: the one on --promote)")    \
    X(MAX_SLOWDOWN, "max-slowdown", "PERCENT", "fail if slower than the baseline by, say, 10%")  \
    X(MAX_DRIFT, "max-drift", "SHARE", "fail if results differ from the baseline's by, say, 1%") \
    X(PROMOTE, "promote", "TAG", "move this tag to the build if every runner passes")            \
    X(RUNNER_LABEL, "label", "LABEL", "a word by which `croft test --on` finds it")              \
    X(CACHE_SIZE, "cache-size", "BYTES", "keep this much of tested builds (default: 10G)")       \
    X(AFTER, "after", "PASS", "the pass or stage to print, or all")                              \
    X(TO, "to", "FOLDER", "write files there, not to standard output")                           \
    X(SINCE, "since", "DATE", "not before 2030-01-31 or 2030-01-31T12:00:00, in UTC")            \
    X(DIGEST, "digest", "DIGEST", "only builds that hold this executable, variant or weight")    \
    X(LIMIT, "limit", "N", "the most rows to list (default: 100, or all with --json)")           \
    X(SHARE, "share", "PERCENT", "only for this share of the devices; 0 takes it back")          \
    X(STAGES, "stages", "PERCENT,...", "the share of devices at each stage (default: 5,25,100)") \
    X(DEVICES_ON, "on", "LABEL", "for devices with this label, besides any share")               \
    X(SOAK, "soak", "SECONDS", "how long each stage runs the build (default: 10m)")              \
    X(MAX_FAILURES, "max-failures", "PERCENT", "halt if more of one kind go wrong (default: 1)") \
    X(FLEET_SLOWDOWN, "max-slowdown", "PERCENT", "halt if hosts get slower by more (25)")        \
    X(SILENCE, "silence", "SECONDS", "a device has gone wrong if this much overdue (90)")        \
    X(UPDATE_TIME, "update-time", "SECONDS", "or if it takes longer to switch (default: 1h)")    \
    X(ROLLOUT_DETACH, "detach", NULL, "return once the rollout has started")                     \
    X(DELETE, "delete", NULL, "delete NAME:TAG; its devices keep what they have")                \
    X(IF_AT, "if-at", "BUILD", "only if the tag is on this build now; 0 if it is new")           \
    X(FORCE, "force", NULL, "move the tag even if that hurts devices that follow it")            \
    X(LISTEN, "listen", "ADDRESS:PORT", "default: 127.0.0.1:7420; port 0 picks one")             \
    X(CHAT_LISTEN, "listen", "[ADDRESS:PORT]", "serve OpenAI's API (default: 127.0.0.1:8000)")   \
    X(HOST_LISTEN, "listen", "ADDRESS:PORT", "default: 127.0.0.1:8000; port 0 picks one")        \
    X(MAX_BATCH, "max-batch", "ROWS", "join waiting requests up to this (default: 32)")          \
    X(QUEUE, "queue", "N", "requests that a model holds before 429 (default: 256)")              \
    X(SEQUENCES, "sequences", "N", "replies to generate together (default: 8)")                  \
    X(WORKERS, "workers", "N", "jobs to compile at once here (default: one for each core)")      \
    X(BLOBS, "blobs", "s3://BUCKET/PREFIX", "keep new weights there; see AWS_ENDPOINT_URL")      \
    X(RELAY_BLOBS, "relay-blobs", NULL, "pass them on, for devices that cannot reach S3")        \
    X(CERTIFICATE, "certificate", "FILE", "serve HTTPS with this PEM certificate chain")         \
    X(PRIVATE_KEY, "private-key", "FILE", "the certificate's PEM key")                           \
    X(RESTORED, "restored", NULL, "give it once, after rolling back a disk's snapshot")          \
    X(LEASE_SECONDS, "lease-seconds", "N", "a silent worker keeps its job this long (10)")       \
    X(WORKER_WAIT, "worker-wait", "SECONDS", "a build with no worker fails after this (600)")    \
    X(JOBS, "jobs", "N", "jobs to run at once (default: one for each core)")                     \
    X(EXIT_WHEN_IDLE, "exit-when-idle", "SECONDS", "leave after this long with no job")          \
    X(JOB_SECONDS, "job-seconds", "N", "fail a job that takes longer (default: 600)")            \
    X(JOB_MEMORY, "job-memory", "BYTES", "fail a job that needs more (default: 8G)")             \
    X(SCOPE, "scope", "SCOPE", "read, submit, work, run or admin")                               \
    X(PREFIX, "prefix", "TEAM/", "only for the models whose names start so")                     \
    X(TOKEN_TAG, "tag", "TAG", "it may move this tag, and none that is not given")               \
    X(EXPIRES, "expires", "SECONDS", "its life, as 3600 or 90d (default: until revoked)")        \
    X(ROTATE, "rotate", NULL, "make a new key, which devices follow by themselves")              \
    X(REPLACE, "replace", NULL, "make a new key, which each device must be told to trust")       \
    X(MAX_SIZE, "max-size", "BYTES", "also drop the oldest builds until this fits, as 20G")      \
    X(KEEP, "keep", "N", "keep each model's newest N builds (default: 10)")                      \
    X(KEEP_DAYS, "keep-days", "N", "keep what is younger than this (default: 30)")               \
    X(DRY_RUN, "dry-run", NULL, "say what would go, and remove nothing")                         \
    X(REBUILD, "rebuild", NULL, "also compile a sample again, and compare the bytes")            \
    X(LOCAL, "local", NULL, "work on CROFT_HOME, even if CROFT_FARM is set")                     \
    X(FARM, "farm", "URL", "the coordinator (default: $CROFT_FARM, or else embedded)")           \
    /* Every command takes these two. */                                                         \
    X(JSON, "json", NULL, "print one JSON value on standard output")                             \
    X(HELP, "help", NULL, "print this")

typedef enum {
#define X(flag, ...) FLAG_##flag,
    FLAG_ROWS(X)
#undef X
} Flag;

enum { FLAG_COUNT = FLAG_HELP + 1 };

typedef unsigned __int128 FlagSet;

#define FLAG_BIT(name) ((FlagSet)1 << FLAG_##name)
