from benchmarks.data.command import main

main()
