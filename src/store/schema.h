#pragma once

#include <sqlite3.h>
#include <stdbool.h>

/* Opens the database at the current version of the schema. Sets a damaged file aside. */
int schema_open(const char *path, sqlite3 **database);

static inline bool schema_is_damage(int status)
{
    return status == SQLITE_NOTADB || status == SQLITE_CORRUPT;
}

/* Sets the message to the path and the database's latest error, and returns GPUGATE_ESTORE. */
int schema_failure(sqlite3 *database, const char *path);

/* Closes a damaged database and tries to rename it. Logs the current message as the cause. */
void schema_set_aside(sqlite3 *database, const char *path);
