"""`python -m learnseg`."""

from learnseg.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
