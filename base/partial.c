#include "base/partial.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "." FILE_TEMPORARY_PREFIX

static const int ENDING_SIGNALS[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

// A signal handler has no other way to know it.
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
static const char *_Atomic current_folder;

// As file_remove_tree, with only the calls that a signal handler may make.
static void remove_entry(int parent, const char *name) {
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) {
        unlinkat(parent, name, 0);
        return;
    }
    _Alignas(struct dirent64) char entries[4096];
    for (ssize_t size = 0; (size = getdents64(folder, entries, sizeof entries)) > 0;) {
        for (ssize_t offset = 0; offset < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + offset);
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
                remove_entry(folder, entry->d_name);
            }
            offset += entry->d_reclen;
        }
    }
    close(folder);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void remove_and_end(int number) {
    enum { TRIES = 4 };
    const char *folder = current_folder;
    // Another thread may still be adding files.
    for (int tried = 0; folder && tried < TRIES; tried++) {
        remove_entry(AT_FDCWD, folder);
    }
    signal(number, SIG_DFL);
    raise(number);
}

static Status lock_folder(const char *folder, FileLock *lock, Error *error) {
    Path path;
    TRY(path_format(&path, error, "%s/lock", folder));
    return file_lock(path.text, LOCK_ALONE_IF_FREE, lock, error);
}

static void remove_abandoned(const char *parent) {
    DIR *listing = opendir(parent);
    for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));) {
        Path path;
        Error ignored;
        struct stat facts;
        SCOPED(FileLock) lock = {0};
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 &&
            path_format(&path, &ignored, "%s/%s", parent, entry->d_name) == STATUS_OK &&
            lstat(path.text, &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == geteuid() &&
            lock_folder(path.text, &lock, &ignored) == STATUS_OK) {
            FileLock_release(&lock);
            remove_entry(AT_FDCWD, path.text);
        }
    }
    if (listing) {
        closedir(listing);
    }
}

Status partial_begin(const char *path, Partial *partial, Error *error) {
    Path parent = path_parent(path);
    remove_abandoned(parent.text);
    for (size_t i = 0; i < COUNT_OF(ENDING_SIGNALS); i++) {
        struct sigaction before;
        if (sigaction(ENDING_SIGNALS[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL) {
            sigaction(ENDING_SIGNALS[i], &(struct sigaction){.sa_handler = remove_and_end}, NULL);
        }
    }
    Path pattern;
    TRY(path_format(&pattern, error, "%s/" PREFIX "XXXXXX", parent.text));
    if (!mkdtemp(pattern.text)) {
        return error_from_errno(error, "cannot write %s", path);
    }
    partial->folder = pattern;
    current_folder = partial->folder.text;
    TRY(lock_folder(pattern.text, &partial->lock, error));
    const char *slash = strrchr(path, '/');
    return path_format(&partial->result, error, "%s/%s", pattern.text, slash ? slash + 1 : path);
}

Status partial_publish(const Partial *partial, const char *path, Error *error) {
    TRY(file_sync(partial->result.text, error));
    if (rename(partial->result.text, path) != 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    return file_sync(path_parent(path).text, error);
}

void Partial_release(Partial *partial) {
    // First, since NFS cannot remove a folder that has an open file.
    FileLock_release(&partial->lock);
    if (partial->folder.text[0]) {
        remove_entry(AT_FDCWD, partial->folder.text);
        current_folder = NULL;
    }
}
