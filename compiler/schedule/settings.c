#include "compiler/schedule/settings.h"

#include <string.h>

// Far more than the stages of any executable have.
enum { MOST_SETTINGS = 1 << 14 };

static const char SPACES[] = " \t\r\n";
static const char WORD[] = "abcdefghijklmnopqrstuvwxyz0123456789_./";

Status settings_parse(Arena *arena, const char *text, Settings *record, Error *error) {
    *record = (Settings){0};
    for (text += strspn(text, SPACES); *text; text += strspn(text, SPACES)) {
        size_t name = strspn(text, WORD);
        size_t value = text[name] == '=' ? strspn(text + name + 1, WORD) : 0;
        if (!name || !value || strcspn(text, SPACES) != name + 1 + value) {
            return FAIL(error, STATUS_INVALID, "setting %d of the schedule is not NAME=VALUE",
                        record->count + 1);
        }
        if (record->count == MOST_SETTINGS) {
            return FAIL(error, STATUS_TOO_LARGE, "the schedule has over %d settings",
                        MOST_SETTINGS);
        }
        Setting setting = {arena_copy(arena, text, name), NULL};
        setting.value = arena_copy(arena, text + name + 1, value);
        if (settings_find(record, setting.name)) {
            return FAIL(error, STATUS_INVALID, "the schedule sets %s twice", setting.name);
        }
        PUSH(arena, record, setting);
        text += name + 1 + value;
    }
    return STATUS_OK;
}

const char *settings_text(Arena *arena, const Settings *record) {
    size_t size = 1;
    FOR_EACH (setting, *record) {
        size += strlen(setting->name) + strlen(setting->value) + 2;
    }
    char *text = NEW_ARRAY(arena, char, size);
    char *end = text;
    FOR_EACH (setting, *record) {
        end = stpcpy(end, end == text ? "" : " ");
        end = stpcpy(stpcpy(stpcpy(end, setting->name), "="), setting->value);
    }
    return text;
}

const char *settings_find(const Settings *record, const char *name) {
    FOR_EACH (setting, *record) {
        if (strcmp(setting->name, name) == 0) {
            return setting->value;
        }
    }
    return NULL;
}
