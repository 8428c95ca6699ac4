from benchmarks.keras_suite.command import main

main()
