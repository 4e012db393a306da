# Splits generated log lines, gathers them by visitor, and drops the visitors in rounds.
BEGIN {
    srand(1)
    for (line = 1; line <= 150000; line++) {
        text = sprintf("visitor%d GET /shop/%x/item%d?page=%d %d", rand() * 8000, rand() * 4096, rand() * 500, line % 9, rand() * 90000)
        split(text, field, " ")
        gsub(/[0-9]+/, "N", field[3])
        trail[field[1]] = trail[field[1]] " " toupper(field[3])
        bytes[field[1]][line % 5] += field[4]
        if (line % 30000 == 0) {
            count = asorti(trail, visitors)
            for (i = 1; i <= count; i += 2) {
                total += length(trail[visitors[i]])
                delete trail[visitors[i]]
                delete bytes[visitors[i]]
            }
        }
    }
    print total
}
