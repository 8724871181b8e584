from cassorm_tests.maintenance.conftest import brief_lease, migrate

__all__ = ["brief_lease", "migrate"]
