#include "coordinator/crews.h"

#include <math.h>

void crews_init(Crews *crews, double silence_seconds) {
    *crews = (Crews){PTHREAD_MUTEX_INITIALIZER, silence_seconds};
    for (int i = 0; i < MAX_CREWS; i++) {
        crews->items[i] = (Crew){.seen = -INFINITY};
    }
}

static bool is_alive(const Crews *crews, const Crew *crew, double now) {
    return crew->idle > 0 || now - crew->seen < crews->silence_seconds;
}

static Crew *find(Crews *crews, const Digest *compiler) {
    for (int i = 0; i < MAX_CREWS; i++) {
        if (digest_equal(&crews->items[i].compiler, compiler)) {
            return &crews->items[i];
        }
    }
    return NULL;
}

static Crew *see(Crews *crews, const Digest *compiler, double now) {
    Crew *crew = find(crews, compiler);
    for (int i = 0; !crew && i < MAX_CREWS; i++) {
        crew = is_alive(crews, &crews->items[i], now) ? NULL : &crews->items[i];
    }
    if (crew) {
        crew->arrived = is_alive(crews, crew, now) ? crew->arrived : now;
        crew->compiler = *compiler;
        crew->seen = now;
    }
    return crew;
}

void crews_see(Crews *crews, const Digest *compiler, double now) {
    pthread_mutex_lock(&crews->mutex);
    see(crews, compiler, now);
    pthread_mutex_unlock(&crews->mutex);
}

Crew *crews_begin_idle(Crews *crews, const Digest *compiler, double now) {
    pthread_mutex_lock(&crews->mutex);
    Crew *crew = see(crews, compiler, now);
    if (crew) {
        crew->idle++;
    }
    pthread_mutex_unlock(&crews->mutex);
    return crew;
}

void crews_end_idle(Crews *crews, Crew *crew) {
    pthread_mutex_lock(&crews->mutex);
    crew->idle--;
    pthread_mutex_unlock(&crews->mutex);
}

bool crews_alive(Crews *crews, const Digest *compiler, double now) {
    pthread_mutex_lock(&crews->mutex);
    const Crew *crew = find(crews, compiler);
    bool alive = crew && is_alive(crews, crew, now);
    pthread_mutex_unlock(&crews->mutex);
    return alive;
}

bool crews_newest(Crews *crews, double now, Digest *compiler) {
    pthread_mutex_lock(&crews->mutex);
    const Crew *newest = NULL;
    for (const Crew *crew = crews->items; crew < crews->items + MAX_CREWS; crew++) {
        if (is_alive(crews, crew, now) && (!newest || crew->arrived > newest->arrived)) {
            newest = crew;
            *compiler = crew->compiler;
        }
    }
    pthread_mutex_unlock(&crews->mutex);
    return newest != NULL;
}

int crews_count_idle(Crews *crews) {
    pthread_mutex_lock(&crews->mutex);
    int idle = 0;
    for (int i = 0; i < MAX_CREWS; i++) {
        idle += crews->items[i].idle;
    }
    pthread_mutex_unlock(&crews->mutex);
    return idle;
}
