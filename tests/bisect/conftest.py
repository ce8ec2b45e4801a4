from tests.build.conftest import no_machine_settings

__all__ = ["no_machine_settings"]
