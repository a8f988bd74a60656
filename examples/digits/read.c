// Reads a digit of 5 by 3 pixels through libcroft.
//
//   cc read.c $(pkg-config --cflags --libs croft) -o read && ./read digits:prod
#include <croft.h>
#include <stdio.h>

int main(int count, char **words) {
    float image[5][3] = {{1, 1, 1}, {0, 0, 1}, {0, 1, 0}, {0, 1, 0}, {0, 1, 0}};
    int32_t digit = 0;
    float chance = 0;
    CroftTensor input = {
        .element = CROFT_F32, .rank = 2, .dims = {5, 3}, .data = image, .bytes = sizeof image};
    CroftTensor results[] = {{.data = &digit, .bytes = sizeof digit},
                             {.data = &chance, .bytes = sizeof chance}};

    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftError error;
    bool failed = croft_device_open(NULL, &device, &error) ||
                  croft_model_open(device, count > 1 ? words[1] : "digits", NULL, &model, &error) ||
                  croft_model_call(model, &input, 1, results, 2, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    } else {
        printf("it is a %d (%.0f%%)\n", digit, 100 * chance);
    }
    croft_model_close(model);
    croft_device_close(device);
    return failed;
}
