// Stands in for the Arduino core, with the macros that are apt to clash.
#pragma once
#include <stdint.h>
#include <stdio.h>

#define PI 3.14159265
#define INPUT 0
#define OUTPUT 1
#define HIGH 1
#define LOW 0
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define abs(x) ((x) > 0 ? (x) : -(x))
#define sq(x) ((x) * (x))
#define radians(x) ((x) * PI / 180)
#define bit(b) (1ul << (b))

static uint32_t micros()
{
    static uint32_t now = 0xfffff000u; // about to wrap
    return now += 100;
}

static struct {
    void begin(long) {}
    void print(const char *text) { printf("%s", text); }
    void print(float value, int digits) { printf("%.*f", digits, (double)value); }
    void println(const char *text) { puts(text); }
    void println(uint32_t value) { printf("%u\n", (unsigned)value); }
} Serial;

void setup();
void loop();

int main()
{
    setup();
    for (int i = 0; i < 15000; ++i) {
        loop();
    }
}
