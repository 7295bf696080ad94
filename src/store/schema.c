#include "store/schema.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "util/basics.h"
#include "util/error.h"
#include "util/log.h"
#include "util/must.h"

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
        char *script = must_format("BEGIN IMMEDIATE; %s; PRAGMA user_version = %d; COMMIT",
                                   migrations[*version], *version + 1);

        status = sqlite3_exec(database, script, NULL, NULL, NULL);
        free(script);
    }
    return status;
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
    *damaged = status == SQLITE_NOTADB || status == SQLITE_CORRUPT;
    if (status == SQLITE_OK)
        error_describe("%s was written by a newer gpugate, and is left as it is", path);
    else
        error_describe("%s: %s", path, sqlite3_errmsg(*database));
    sqlite3_close(*database);
    *database = NULL;
    return GPUGATE_ESTORE;
}

int schema_open(const char *path, sqlite3 **database)
{
    bool damaged = false;
    int rc = open_once(path, database, &damaged);

    if (!damaged)
        return rc;

    char *aside = must_format("%s.damaged-%lld", path, (long long)time(NULL));

    if (rename(path, aside) == 0) {
        log_line("%s; it is kept as %s, and history starts afresh", error_message(), aside);
        rc = open_once(path, database, &damaged);
    }
    free(aside);
    return rc;
}
