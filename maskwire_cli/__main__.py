from maskwire_cli.main import main

main()
