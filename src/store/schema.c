#include "store/schema.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/xalloc.h"

#define BUSY_TIMEOUT_MS 200

/*
 * Entry N takes a database from version N to N + 1, which PRAGMA user_version records. Released
 * entries never change. A row is replaced whole, so rowid order is the order of recording.
 */
static const char *const migrations[] = {
    "CREATE TABLE tests ("
    " uid INTEGER NOT NULL, project TEXT NOT NULL, gpu TEXT NOT NULL, test TEXT NOT NULL,"
    " first_bytes INTEGER NOT NULL, peak_bytes INTEGER NOT NULL, mean_bytes INTEGER NOT NULL,"
    " ms INTEGER NOT NULL, first_in_worker INTEGER NOT NULL, run INTEGER NOT NULL,"
    " events TEXT NOT NULL,"
    " UNIQUE (uid, project, gpu, test))",
    "ALTER TABLE tests ADD COLUMN at INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tests ADD COLUMN compile_ms INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tests ADD COLUMN shared_bytes INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tests ADD COLUMN kernels TEXT",
};

static int read_version(sqlite3 *database, int *version)
{
    sqlite3_stmt *statement;
    int status = sqlite3_prepare_v2(database, "PRAGMA user_version", -1, &statement, NULL);

    if (status != SQLITE_OK)
        return status;
    status = sqlite3_step(statement);
    *version = sqlite3_column_int(statement, 0);
    sqlite3_finalize(statement);
    return status == SQLITE_ROW ? SQLITE_OK : status;
}

static int migrate(sqlite3 *database, int *version)
{
    int status = read_version(database, version);

    if (status != SQLITE_OK || *version < 0 || *version > (int)COUNT_OF(migrations))
        return status;
    status = sqlite3_exec(database, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL", NULL,
                          NULL, NULL);
    for (; status == SQLITE_OK && *version < (int)COUNT_OF(migrations); ++*version) {
        char *script = xformat("BEGIN IMMEDIATE; %s; PRAGMA user_version = %d; COMMIT",
                               migrations[*version], *version + 1);

        status = sqlite3_exec(database, script, NULL, NULL, NULL);
        free(script);
    }
    return status;
}

int schema_failure(sqlite3 *database, const char *path)
{
    int status = sqlite3_errcode(database);
    int cause = sqlite3_system_errno(database);

    /* The system's error is added, because "disk I/O error" may mean a full disk or a quota. */
    if (cause && (status == SQLITE_IOERR || status == SQLITE_CANTOPEN))
        return error_set(GPUGATE_ESTORE, "%s: %s (%s)", path, sqlite3_errmsg(database),
                         strerror(cause));
    return error_set(GPUGATE_ESTORE, "%s: %s", path, sqlite3_errmsg(database));
}

static struct path unused_name(const char *path)
{
    for (long long stamp = time(NULL);; stamp++) {
        struct path name = path_format("%s.damaged-%lld", path, stamp);

        if (access(name.text, F_OK) < 0)
            return name;
    }
}

void schema_set_aside(sqlite3 *database, const char *path)
{
    struct path aside = unused_name(path);

    /* A damaged file gets no checkpoint. Its log is renamed too, as it has the latest records. */
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(database);
    if (rename(path, aside.text) == 0) {
        rename(path_format("%s-wal", path).text, path_format("%s-wal", aside.text).text);
        log_line("%s; it is kept as %s, and history starts afresh", error_message(), aside.text);
    }
}

static int open_once(const char *path, sqlite3 **database, bool *damaged)
{
    int version = 0;
    int status = sqlite3_open(path, database);

    sqlite3_busy_timeout(*database, BUSY_TIMEOUT_MS);
    if (status == SQLITE_OK)
        status = migrate(*database, &version);
    if (status == SQLITE_OK && version == (int)COUNT_OF(migrations))
        return 0;
    if (status == SQLITE_OK)
        error_describe("%s was written by a newer gpugate, and is left as it is", path);
    else
        schema_failure(*database, path);
    *damaged = schema_is_damage(status);
    if (*damaged)
        schema_set_aside(*database, path);
    else
        sqlite3_close(*database);
    *database = NULL;
    return GPUGATE_ESTORE;
}

int schema_open(const char *path, sqlite3 **database)
{
    bool damaged = false;
    int rc = open_once(path, database, &damaged);

    return damaged ? open_once(path, database, &damaged) : rc;
}
