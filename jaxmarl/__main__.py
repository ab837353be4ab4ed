from .cli import as_process

as_process()
