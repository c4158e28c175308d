from speakerlab.workbook.cli import main

main(prog_name="speakerlab")
