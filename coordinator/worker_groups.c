#include "coordinator/worker_groups.h"

#include <math.h>

void worker_groups_init(WorkerGroups *groups, double silence_seconds) {
    *groups = (WorkerGroups){PTHREAD_MUTEX_INITIALIZER, silence_seconds};
    for (int i = 0; i < MAX_WORKER_GROUPS; i++) {
        groups->items[i] = (WorkerGroup){.seen = -INFINITY};
    }
}

static bool is_alive(const WorkerGroups *groups, const WorkerGroup *group, double now) {
    return group->idle > 0 || now - group->seen < groups->silence_seconds;
}

static WorkerGroup *find(WorkerGroups *groups, const Digest *compiler) {
    for (int i = 0; i < MAX_WORKER_GROUPS; i++) {
        if (digest_equal(&groups->items[i].compiler, compiler)) {
            return &groups->items[i];
        }
    }
    return NULL;
}

static WorkerGroup *see(WorkerGroups *groups, const Digest *compiler, double now) {
    WorkerGroup *group = find(groups, compiler);
    for (int i = 0; !group && i < MAX_WORKER_GROUPS; i++) {
        group = is_alive(groups, &groups->items[i], now) ? NULL : &groups->items[i];
    }
    if (group) {
        group->arrived = is_alive(groups, group, now) ? group->arrived : now;
        group->compiler = *compiler;
        group->seen = now;
    }
    return group;
}

void worker_groups_see(WorkerGroups *groups, const Digest *compiler, double now) {
    pthread_mutex_lock(&groups->mutex);
    see(groups, compiler, now);
    pthread_mutex_unlock(&groups->mutex);
}

WorkerGroup *worker_groups_begin_idle(WorkerGroups *groups, const Digest *compiler, double now) {
    pthread_mutex_lock(&groups->mutex);
    WorkerGroup *group = see(groups, compiler, now);
    if (group) {
        group->idle++;
    }
    pthread_mutex_unlock(&groups->mutex);
    return group;
}

void worker_groups_end_idle(WorkerGroups *groups, WorkerGroup *group) {
    pthread_mutex_lock(&groups->mutex);
    group->idle--;
    pthread_mutex_unlock(&groups->mutex);
}

bool worker_groups_alive(WorkerGroups *groups, const Digest *compiler, double now) {
    pthread_mutex_lock(&groups->mutex);
    const WorkerGroup *group = find(groups, compiler);
    bool alive = group && is_alive(groups, group, now);
    pthread_mutex_unlock(&groups->mutex);
    return alive;
}

bool worker_groups_newest(WorkerGroups *groups, double now, Digest *compiler) {
    pthread_mutex_lock(&groups->mutex);
    const WorkerGroup *newest = NULL;
    for (const WorkerGroup *group = groups->items; group < groups->items + MAX_WORKER_GROUPS;
         group++) {
        if (is_alive(groups, group, now) && (!newest || group->arrived > newest->arrived)) {
            newest = group;
            *compiler = group->compiler;
        }
    }
    pthread_mutex_unlock(&groups->mutex);
    return newest != NULL;
}

int worker_groups_count_idle(WorkerGroups *groups) {
    pthread_mutex_lock(&groups->mutex);
    int idle = 0;
    for (int i = 0; i < MAX_WORKER_GROUPS; i++) {
        idle += groups->items[i].idle;
    }
    pthread_mutex_unlock(&groups->mutex);
    return idle;
}
