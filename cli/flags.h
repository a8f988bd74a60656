// Every flag of every command. --help lists a command's flags in this order, under the headings
// in cli/help.c.
#pragma once

// Name, spelling, what --help calls its value (NULL if it takes none, and in brackets if it may
// be left out), and its help, which ends with any default. A command may reword the help.
#define FLAG_ROWS(X)                                                                               \
    /* Those that belong to one command, or to a few. */                                           \
    X(NAME, "name", "NAME", "the model's name, such as resnet or vision/resnet (required)")        \
    X(TAG, "tag", "TAG", "point this tag at the build once it is ready")                           \
    X(LABEL, "label", "KEY=VALUE", "attach this label to the build, such as commit=3f2a")          \
    X(SAMPLE, "sample", "VALUE",                                                                   \
      "an example input, written as for `croft run --input`. Devices run the build on the "        \
      "sample before they switch to it")                                                           \
    X(DETACH, "detach", NULL,                                                                      \
      "return after the upload, without waiting for the build (needs --farm)")                     \
    X(TUNE, "tune", NULL, "also tune the build, as `croft tune` does, before its tags move")       \
    X(SECONDS, "seconds", "SECONDS", "how long to tune on each kind of hardware (default: 60)")    \
    X(AGAIN, "again", NULL, "keep searching for kernels that are already tuned")                   \
    X(IMPORT, "import", "FILE", "load the output of `croft winners --json` from another farm")     \
    X(ON, "on", "LABEL", "use only runners with this label, and fail if there is none")            \
    X(WITHOUT, "without", "RUNNER",                                                                \
      "skip this runner and others with the same hardware, as when it is offline")                 \
    X(BASELINE, "baseline", "REF",                                                                 \
      "the build to compare with (default: the one that the --promote tag points at)")             \
    X(MAX_SLOWDOWN, "max-slowdown", "PERCENT",                                                     \
      "fail if the build is this much slower than the baseline, such as 10% (default: no limit)")  \
    X(MAX_DRIFT, "max-drift", "FRACTION",                                                          \
      "fail if an output's relative L2 error from the baseline's is above this, such as 0.05 or "  \
      "5% (default: no limit)")                                                                    \
    X(PROMOTE, "promote", "TAG", "point this tag at the build if it passes on every runner")       \
    X(CALLS, "calls", "N", "the number of calls to time (default: as many as fit in one second)")  \
    X(MAP_WEIGHTS, "map-weights", NULL,                                                            \
      "memory-map the weights, as `croft run` does (default: copy them to huge pages)")            \
    X(RESIDENT, "resident", NULL,                                                                  \
      "keep inputs and outputs on the device, so that transfers are not timed")                    \
    X(PROFILE, "profile", NULL, "also print the time spent in each kernel")                        \
    X(DECLARED, "declared", NULL,                                                                  \
      "only print the inputs, outputs and metadata that the file declares, as JSON")               \
    X(AFTER, "after", "PASS",                                                                      \
      "what to print: the name of a pass, or plan, executables, schedule, loop, llvm, assembly, "  \
      "spirv, variant or all (default: plan, or all with --to)")                                   \
    X(TO, "to", "FOLDER", "write one file for each stage to this folder, instead of printing")     \
    X(BUNDLE, "output", "BUNDLE.zip",                                                              \
      "or -o: write the build to a bundle, a file for machines with no network")                   \
    X(WATCH, "watch", NULL, "keep running, and pull again whenever a tag moves")                   \
    X(INTERVAL, "interval", "SECONDS",                                                             \
      "the shortest pause between two checks for a new build (default: 2)")                        \
    X(TRY, "try", "DIGEST", "internal: --watch uses it to test a new build in a child process")    \
    X(RUNNER_LABEL, "label", "LABEL",                                                              \
      "a label that `croft test --on` and `croft tune --on` can select")                           \
    X(CACHE_SIZE, "cache-size", "BYTES",                                                           \
      "disk space for the builds that it has tested (default: 10G)")                               \
    X(SINCE, "since", "DATE",                                                                      \
      "only since this UTC time, such as 2030-01-31 or 2030-01-31T12:00:00")                       \
    X(DIGEST, "digest", "DIGEST",                                                                  \
      "only builds that contain the kernel or weight with this digest")                            \
    X(LIMIT, "limit", "N", "the most rows to list (default: 100, or all with --json)")             \
    X(SHARE, "share", "PERCENT",                                                                   \
      "move the tag only for this percentage of its devices; 0 undoes that")                       \
    X(STAGES, "stages", "PERCENT,...",                                                             \
      "the percentage of devices at each stage (default: 5,25,100)")                               \
    X(DEVICES_ON, "on", "LABEL",                                                                   \
      "move the tag only for devices with this label, and for any --share")                        \
    X(SOAK, "soak", "SECONDS",                                                                     \
      "how long each stage runs the build before the next begins (default: 10m)")                  \
    X(MAX_FAILURES, "max-failures", "PERCENT",                                                     \
      "roll back if more than this percentage of one kind of device fails (default: 1)")           \
    X(FLEET_SLOWDOWN, "max-slowdown", "PERCENT",                                                   \
      "roll back if the latency of `croft host` rises by more than this (default: 25)")            \
    X(SILENCE, "silence", "SECONDS",                                                               \
      "count a device as failed if its report is this late (default: 90)")                         \
    X(UPDATE_TIME, "update-time", "SECONDS",                                                       \
      "count a device as failed if it has not switched in this time (default: 1h)")                \
    X(REPORTS_FROM, "reports-from", "TOKEN_NAME",                                                  \
      "judge stages only by devices that use a token of this name (default: all devices)")         \
    X(ROLLOUT_DETACH, "detach", NULL, "return as soon as the rollout has started")                 \
    X(DELETE, "delete", NULL,                                                                      \
      "delete the tag, given as NAME:TAG. Its devices keep the build that they have")              \
    X(IF_AT, "if-at", "BUILD",                                                                     \
      "move the tag only if it points at this build number now; 0 if it must not exist yet")       \
    X(FORCE, "force", NULL,                                                                        \
      "move the tag even if the build's inputs or outputs have changed, or some of the tag's "     \
      "devices cannot run it")                                                                     \
    X(LISTEN, "listen", "ADDRESS:PORT",                                                            \
      "where to listen; port 0 picks a free one (default: 127.0.0.1:7420)")                        \
    X(CHAT_LISTEN, "listen", "[ADDRESS:PORT]",                                                     \
      "serve an OpenAI-compatible API instead of chatting (default address: 127.0.0.1:8000)")      \
    X(HOST_LISTEN, "listen", "ADDRESS:PORT",                                                       \
      "where to listen; port 0 picks a free one (default: 127.0.0.1:8000)")                        \
    X(MAX_BATCH, "max-batch", "N",                                                                 \
      "batch waiting requests together, up to this batch size (default: 32)")                      \
    X(QUEUE, "queue", "N",                                                                         \
      "the most requests that one model holds; further ones get HTTP 429 (default: 256)")          \
    X(SEQUENCES, "sequences", "N",                                                                 \
      "with --listen, the most replies to generate at once (default: 8)")                          \
    X(WORKERS, "workers", "N",                                                                     \
      "compile jobs to run at once on this machine; 0 for none (default: one for each core)")      \
    X(BLOBS, "blobs", "s3://BUCKET/PREFIX",                                                        \
      "store new weights in S3. Credentials come from AWS_ACCESS_KEY_ID and "                      \
      "AWS_SECRET_ACCESS_KEY (default: store them in CROFT_HOME)")                                 \
    X(RELAY_BLOBS, "relay-blobs", NULL,                                                            \
      "with --blobs, send weights through this server, for devices that cannot reach S3")          \
    X(CERTIFICATE, "certificate", "FILE",                                                          \
      "serve HTTPS with this PEM certificate chain (default: plain HTTP)")                         \
    X(PRIVATE_KEY, "private-key", "FILE", "the PEM private key of --certificate")                  \
    X(RESTORED, "restored", NULL,                                                                  \
      "give this once, after rolling the farm's disk back to a snapshot")                          \
    X(LEASE_SECONDS, "lease-seconds", "SECONDS",                                                   \
      "reassign a job after its worker has been silent for this long (default: 10)")               \
    X(WORKER_WAIT, "worker-wait", "SECONDS",                                                       \
      "fail a build that has had no worker for this long (default: 600)")                          \
    X(JOBS, "jobs", "N", "jobs to compile at once (default: one for each core)")                   \
    X(EXIT_WHEN_IDLE, "exit-when-idle", "SECONDS",                                                 \
      "exit after this long with no job (default: never)")                                         \
    X(JOB_SECONDS, "job-seconds", "SECONDS",                                                       \
      "fail a job that takes longer than this (default: 600)")                                     \
    X(JOB_MEMORY, "job-memory", "BYTES",                                                           \
      "fail a job that needs more memory than this (default: 8G)")                                 \
    X(SCOPE, "scope", "SCOPE",                                                                     \
      "what the token is for: read (devices), submit (CI), work (workers), run (runners) or "      \
      "admin (required)")                                                                          \
    X(PREFIX, "prefix", "TEAM/",                                                                   \
      "limit it to models whose names start with this (default: all models)")                      \
    X(TOKEN_TAG, "tag", "TAG", "limit it to moving these tags (default: any tag)")                 \
    X(EXPIRES, "expires", "SECONDS",                                                               \
      "its lifetime, such as 3600 or 90d (default: until it is revoked)")                          \
    X(ROTATE, "rotate", NULL,                                                                      \
      "make a new key, signed by the old one, so that devices trust it automatically")             \
    X(REPLACE, "replace", NULL,                                                                    \
      "make a new key if the old one is lost or damaged. Each device then needs `croft trust`")    \
    X(MAX_SIZE, "max-size", "BYTES",                                                               \
      "also delete the oldest builds until the rest fit in this size, such as 20G")                \
    X(KEEP, "keep", "N", "keep this many of each model's newest builds (default: 10)")             \
    X(KEEP_DAYS, "keep-days", "N",                                                                 \
      "keep builds that are younger than this many days (default: 30)")                            \
    X(DRY_RUN, "dry-run", NULL, "only print what would be deleted")                                \
    X(REBUILD, "rebuild", NULL,                                                                    \
      "also compile up to 32 kernels again, and check that their code is identical")               \
    /* Inputs and outputs. */                                                                      \
    X(FUNCTION, "function", "NAME",                                                                \
      "the model's function to use (default: main, or the only one)")                              \
    X(INPUT, "input", "VALUE",                                                                     \
      "an input: @a.npy, or a shape, dtype and values such as 2x2xf32=1,2,3,4 (zeros if the "      \
      "values are left out). Give them in order, or start each with NAME=. One @a.npz or "         \
      "@a.safetensors can hold them all")                                                          \
    X(OUTPUT, "output", "@FILE",                                                                   \
      "write an output to a .npy or raw .bin file; give one for each output, in order (default: "  \
      "print it)")                                                                                 \
    X(EXPECTED_OUTPUT, "expected_output", "VALUE",                                                 \
      "fail unless an output matches this value, written as for --input")                          \
    X(TOLERANCE, "tolerance", "RELATIVE",                                                          \
      "the relative error allowed in float outputs (default: 1e-4 for f32, 4e-3 for f16, 2e-2 "    \
      "for bf16, 1e-9 for f64)")                                                                   \
    X(SEED, "seed", "N",                                                                           \
      "make random ops and sampling repeatable (default: different in each run)")                  \
    X(INFEED, "infeed", "@FILE",                                                                   \
      "StableHLO: the next item of the infeed, or several stacked in one array")                   \
    X(OUTFEED, "outfeed", "@FILE",                                                                 \
      "StableHLO: write the next item of the outfeed here, or all of them stacked")                \
    /* Language models. */                                                                         \
    X(PROMPT, "prompt", "TEXT", "a prompt as text. It needs the Python package croft[text]")       \
    X(SYSTEM, "system", "TEXT", "the system message")                                              \
    X(TOKENS, "tokens", "1,2,3", "a prompt as token ids, or @ids.npy with one prompt in each row") \
    X(NEW_TOKENS, "new-tokens", "N", "the most tokens to generate for each prompt (default: 32)")  \
    X(TEMPERATURE, "temperature", "T",                                                             \
      "the sampling temperature; 0 is greedy decoding (default: 0)")                               \
    X(TOP_K, "top-k", "N", "sample from the N likeliest tokens; 0 for all (default: the model's)") \
    X(TOP_P, "top-p", "P",                                                                         \
      "sample from the likeliest tokens whose probabilities add up to P (default: the model's)")   \
    X(MIN_P, "min-p", "P",                                                                         \
      "skip tokens less than P times as likely as the likeliest (default: the model's)")           \
    X(REPETITION_PENALTY, "repetition-penalty", "X",                                               \
      "penalize tokens that are already in the text by this factor; 1 is off (default: the "       \
      "model's)")                                                                                  \
    X(PRESENCE_PENALTY, "presence-penalty", "X",                                                   \
      "subtract X from the logit of each token that was generated before (default: 0)")            \
    X(FREQUENCY_PENALTY, "frequency-penalty", "X",                                                 \
      "subtract X from a token's logit for each time that it was generated (default: 0)")          \
    X(STOP_TOKENS, "stop-tokens", "1,2", "also stop at these token ids")                           \
    X(NO_STOP, "no-stop", NULL, "do not stop at the model's end-of-sequence tokens")               \
    X(CONTEXT, "context", "N", "the context length, in tokens (default: the model's)")             \
    X(LOGITS, "logits", "@FILE",                                                                   \
      "write the logits of the prompt's last token to a .npy file, as f32")                        \
    /* The device. */                                                                              \
    X(DEVICE, "device", "DEVICE",                                                                  \
      "cpu, vulkan (the best GPU), vulkan:N, or reference (a slow interpreter for checking "       \
      "results) (default: cpu)")                                                                   \
    X(TARGET, "target", "TARGET",                                                                  \
      "use the code for this target: x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or vulkan, with "    \
      "any +FEATURE (default: the best that the device supports)")                                 \
    X(THREADS, "threads", "N", "CPU threads for one call (default: one for each core)")            \
    /* Reading a model's file. */                                                                  \
    X(WEIGHTS, "weights", "FILE",                                                                  \
      "a .safetensors file with the weights of a StableHLO model, or the index of a sharded "      \
      "checkpoint")                                                                                \
    X(DIM, "dim", "NAME=SIZE", "fix the size of a dynamic axis of an ONNX model, such as batch=1") \
    X(QUANTIZE, "quantize", "FORMAT",                                                              \
      "quantize a float model: int8 (weights and activations), or q8_0, q4_0 or q4_k (weights "    \
      "only, in GGUF's block formats)")                                                            \
    X(FILE, "file", "PATH", "include an extra file with the model, such as tokenizer.json")        \
    X(RANK, "rank", "INPUT=RANK",                                                                  \
      "the rank of an ONNX input that has no declared shape, such as x=2")                         \
    X(OVERRIDE, "override", "NAME", "turn this initializer of an ONNX model into an input")        \
    X(CHANNEL_BLOCK, "channel-block", "8|16|native",                                               \
      "for a file that ONNX Runtime saved at ORT_ENABLE_ALL: 8 if that was on an x86-64 CPU "      \
      "without AVX-512, 16 if on another, or native if on this one (default: inferred from its "   \
      "shapes, where they prove it)")                                                              \
    X(REPLICAS, "replicas", "N",                                                                   \
      "the number of replicas of a StableHLO program (default: what the program declares)")        \
    /* Debugging. */                                                                               \
    X(TRACE, "trace", NULL, "print each step of the call as it runs")                              \
    X(GUARD_PAGES, "guard-pages", NULL,                                                            \
      "crash if a CPU kernel reads or writes past the end of a buffer")                            \
    /* The farm. */                                                                                \
    X(LOCAL, "local", NULL, "clean up this machine's CROFT_HOME, even if CROFT_FARM is set")       \
    X(FARM, "farm", "URL",                                                                         \
      "the farm's URL (default: $CROFT_FARM, or else the embedded farm in CROFT_HOME)")            \
    /* Every command takes these two. */                                                           \
    X(JSON, "json", NULL, "print the result as one JSON value")                                    \
    X(HELP, "help", NULL, "print this help")

typedef enum {
#define X(flag, ...) FLAG_##flag,
    FLAG_ROWS(X)
#undef X
} Flag;

enum { FLAG_COUNT = FLAG_HELP + 1 };

typedef unsigned __int128 FlagSet;

#define FLAG_BIT(name) ((FlagSet)1 << FLAG_##name)
