"""Connections to the engines that run SQL exports. `.ci/databases` starts the two that are servers."""

import os
import sqlite3

import duckdb
import numpy as np
import psycopg
import pymysql
import pytest

ENGINES = ("sqlite", "duckdb", "postgres", "mysql")
DATABASE_ERRORS = sqlite3.Error, duckdb.Error, psycopg.Error, pymysql.Error
COLUMN_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE PRECISION", str: "TEXT"}


def get_server_address(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set; see .ci/databases")


def connect(dialect):
    if dialect == "sqlite":
        return sqlite3.connect(":memory:")
    if dialect == "duckdb":
        return duckdb.connect(config={"threads": 1})
    if dialect == "postgres":
        directory = get_server_address("GRAMGP_TEST_POSTGRES_SOCKET_DIR")
        return psycopg.connect(host=directory, user="test", dbname="postgres", autocommit=True)
    socket = get_server_address("GRAMGP_TEST_MARIADB_SOCKET")
    return pymysql.connect(unix_socket=socket, user="root", database="test", autocommit=True)


class Database:
    """A connection with one temporary table, `t`."""

    def __init__(self, dialect):
        self.dialect, self.connection = dialect, connect(dialect)
        self.cursor = self.connection.cursor()

    def load_table(self, table):
        """Replace `t` by the columns of `table`, each typed by its first value that is not None."""
        quote, marker = "`" if self.dialect == "mysql" else '"', "?" if self.dialect in ENGINES[:2] else "%s"
        columns = {name: np.asarray(column, object).tolist() for name, column in table.items()}
        if self.dialect == "mysql":  # it cannot store NaN
            columns = {name: [x if x == x else None for x in column] for name, column in columns.items()}
        definitions = [
            f"{quote}{name.replace(quote, quote * 2)}{quote} "
            + COLUMN_TYPES[type(next(value for value in column if value is not None))]
            for name, column in columns.items()
        ]
        rows = [(index, *row) for index, row in enumerate(zip(*columns.values(), strict=True))]
        self.cursor.execute("DROP TABLE IF EXISTS t")
        charset = " CHARSET utf8mb4" * (self.dialect == "mysql")
        self.cursor.execute(
            f"CREATE TEMPORARY TABLE t (row_index INTEGER, {', '.join(definitions)}){charset}"
        )
        placeholders = ", ".join([f"({', '.join([marker] * len(rows[0]))})"] * len(rows))
        self.cursor.execute(f"INSERT INTO t VALUES {placeholders}", [*row for row in rows])

    def select_columns(self, select_list):
        """Return the name and the values of each column of `select_list` on `t`."""
        self.cursor.execute(f"SELECT {select_list} FROM t ORDER BY row_index")
        names = [column[0] for column in self.cursor.description]
        return dict(zip(names, map(list, zip(*self.cursor.fetchall(), strict=True)), strict=True))
