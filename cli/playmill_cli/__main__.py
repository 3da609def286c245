from playmill_cli.main import main

main()
