"""`python -m npuvet`."""

from npuvet.cli.main import main

main()
