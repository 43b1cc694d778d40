"""`python -m dbqueue`."""

from dbqueue.cli.main import main

if __name__ == "__main__":
    main()
