from leafwatch.cli.app import main

main()
