/* The MPS2 has 4 MiB of each. These are the sizes of a modest Cortex-M4. */
MEMORY
{
    FLASH : ORIGIN = 0x00000000, LENGTH = 256K
    RAM   : ORIGIN = 0x20000000, LENGTH = 64K
}
