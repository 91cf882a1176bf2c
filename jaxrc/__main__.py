from jaxrc.cli import main

main()
