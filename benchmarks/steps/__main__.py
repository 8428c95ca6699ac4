from benchmarks.steps.command import main

main()
