from tickgate.cli.main import main

main()
