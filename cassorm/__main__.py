"""`python -m cassorm` is the `cassorm` command."""

from cassorm.cli import main

if __name__ == "__main__":
    main(prog_name="cassorm")
