// Continues a prompt with a language model, and prints each token as it comes.
//   cc tokens.c $(pkg-config --cflags --libs croft) -o tokens && ./tokens smol:prod 504 3575 282
#include <croft.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PROMPT = 256, NEW_TOKENS = 32 };

static CroftStatus generate(CroftGenerator *generator, const int32_t *prompt, int prompt_count,
                            CroftError *error) {
    const CroftGeneratorFacts *facts = croft_generator_facts(generator);
    CroftSampling sampling = facts->sampling;
    sampling.new_tokens = NEW_TOKENS;
    CroftRequest request = {prompt, prompt_count, &sampling, NULL};
    CroftStatus status = croft_generator_add(generator, &request, NULL, error);
    while (status == CROFT_OK && facts->running > 0) {
        const CroftToken *tokens = NULL;
        int count = 0;
        status = croft_generator_step(generator, &tokens, &count, error);
        for (int i = 0; i < count; i++) {
            printf("%d%s\n", tokens[i].token,
                   tokens[i].ending == CROFT_CONTEXT_FULL ? " (the context is full)" : "");
        }
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc - 2 > MAX_PROMPT) {
        fprintf(stderr, "usage: tokens REF TOKEN...\n");
        return 2;
    }
    int32_t prompt[MAX_PROMPT];
    for (int i = 2; i < argc; i++) {
        prompt[i - 2] = (int32_t)strtol(argv[i], NULL, 10);
    }
    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftGenerator *generator = NULL;
    CroftError error;
    bool failed = croft_device_open(NULL, &device, &error) ||
                  croft_model_open(device, argv[1], CROFT_GENERATE, &model, &error) ||
                  croft_generator_open(model, NULL, &generator, &error) ||
                  generate(generator, prompt, argc - 2, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    croft_generator_close(generator);
    croft_model_close(model);
    croft_device_close(device);
    return failed;
}
