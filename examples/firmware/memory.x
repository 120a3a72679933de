/* qemu's STM32F405 has more of both. These are the sizes of a small Cortex-M4. */
MEMORY
{
    FLASH : ORIGIN = 0x08000000, LENGTH = 256K
    RAM   : ORIGIN = 0x20000000, LENGTH = 32K
}
