from benchmarks.scaling.command import main

main()
