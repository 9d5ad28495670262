from toolcrib.cli import main

main()
