#ifndef STORE_SCHEMA_H
#define STORE_SCHEMA_H

#include <sqlite3.h>

/* Opens the database at the current version of the schema. Sets a damaged file aside. */
int schema_open(const char *path, sqlite3 **database);

#endif
