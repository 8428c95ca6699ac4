from adamas.cli import main

main()
