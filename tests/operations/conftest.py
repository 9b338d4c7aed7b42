from tests.server.conftest import database_url, lab, new_lab, new_postgresql_database  # noqa: F401
