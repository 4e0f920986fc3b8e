"""`python -m loaderproof`."""

from loaderproof.cli import main

if __name__ == "__main__":
    main()
