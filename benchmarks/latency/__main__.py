from benchmarks.latency.command import main

main()
