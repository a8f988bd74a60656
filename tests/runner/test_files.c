#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/runner/support.h"

static void assert_holds(const char *path, const char *text) {
    Error error;
    SCOPED(Buffer) contents = {0};
    ASSERT_OK(file_read(path, &contents, &error));
    assert_string_equal(buffer_text(&contents), text);
}

TEST(a_write_leaves_no_other_file_whether_it_succeeds_or_not) {
    Error error;
    SCOPED(Folder) folder = folder_create();
    Path path = folder_put(&folder, "a", bytes_of_text("old"));
    assert_int_equal(file_create(path.text, bytes_of_text("new"), 0666, &error), STATUS_CONFLICT);
    assert_holds(path.text, "old");
    ASSERT_OK(file_replace(path.text, bytes_of_text("new"), 0666, &error));
    assert_holds(path.text, "new");
    assert_int_equal(unlink(path.text), 0);
    assert_int_equal(rmdir(path_parent(path.text).text), 0);
}

TEST(only_the_first_creator_wins_and_its_mode_is_kept) {
    Error error;
    SCOPED(Folder) folder = folder_create();
    Path path = folder_path(&folder, "secret");
    ASSERT_OK(file_create(path.text, bytes_of_text("first"), 0600, &error));
    assert_int_equal(file_create(path.text, bytes_of_text("second"), 0600, &error),
                     STATUS_CONFLICT);
    assert_holds(path.text, "first");
    struct stat facts;
    assert_int_equal(stat(path.text, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
}

TEST(a_rewrite_is_seen_even_with_the_size_and_time_put_back) {
    Error error;
    SCOPED(Folder) folder = folder_create();
    Path path = folder_put(&folder, "a", bytes_of_text("one"));
    struct stat before;
    assert_int_equal(stat(path.text, &before), 0);
    SCOPED(MappedFile) file = {0};
    ASSERT_OK(file_map(path.text, &file, &error));
    ASSERT_OK(file_check_unchanged(path.text, &file, &error));
    usleep(20000); // past a tick of the file system's clock
    folder_put(&folder, "a", bytes_of_text("two"));
    utimensat(AT_FDCWD, path.text, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    ASSERT_FAILS(file_check_unchanged(path.text, &file, &error), "changed");
}

TEST(what_cannot_be_read_is_named) {
    Error error;
    SCOPED(Folder) folder = folder_create();
    SCOPED(MappedFile) file = {0};
    ASSERT_FAILS(file_map(folder_path(&folder, "absent").text, &file, &error), "absent");
    assert_int_equal(error.status, STATUS_NOT_FOUND);
    ASSERT_FAILS(file_map(folder.path.text, &file, &error), "directory");
}

TEST(the_home_follows_the_environment) {
    Error error;
    Path home;
    setenv("HOME", "/h", 1);
    setenv("XDG_DATA_HOME", "", 1);
    unsetenv("CROFT_HOME");
    ASSERT_OK(path_of_home(&home, &error));
    assert_string_equal(home.text, "/h/.local/share/croft");
    setenv("XDG_DATA_HOME", "/x", 1);
    ASSERT_OK(path_of_home(&home, &error));
    assert_string_equal(home.text, "/x/croft");
    setenv("CROFT_HOME", "/c", 1);
    ASSERT_OK(path_of_home(&home, &error));
    assert_string_equal(home.text, "/c");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_leaves_no_other_file_whether_it_succeeds_or_not),
        cmocka_unit_test(only_the_first_creator_wins_and_its_mode_is_kept),
        cmocka_unit_test(a_rewrite_is_seen_even_with_the_size_and_time_put_back),
        cmocka_unit_test(what_cannot_be_read_is_named),
        cmocka_unit_test(the_home_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
