"""The kernels that multiply in bfloat16 and sum in float32."""
